"""What the loop reports to: it logs metrics, saves checkpoints, and keeps result.json true."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor

from plainloop.config import build
from plainloop.data.batches import Data
from plainloop.errors import Diverged, Interrupted, UserError, disk_errors
from plainloop.job import Job, job_name
from plainloop.reports.curves import curves_png
from plainloop.runs import checkpoints, files
from plainloop.runs.console import Console, format_metrics, model_summary, outcome
from plainloop.runs.folder import describe, explain, shown
from plainloop.runs.identity import code_files, code_hashes
from plainloop.runs.provenance import program, provenance
from plainloop.runs.redact import redact
from plainloop.runs.signals import stop_requests
from plainloop.state import State


class Recorder:
    def __init__(self, job: Job, state: State, data: Data) -> None:
        self.job, self.folder, self.state, self.data, self.progress = job, job.folder, state, data, state.progress
        self.trainer = state.progress.trainer
        self.started = self.epoch_started = self.saved = time.perf_counter()

    @contextmanager
    def recording(self, earlier: dict[str, Any] | None) -> Iterator[None]:
        """Start the run, or continue the `earlier` one. However it ends, result.json and W&B say so."""
        with stop_requests() as self.signals:
            self._start(earlier)
            try:
                with disk_errors():
                    yield
            except BaseException as error:
                status = {Diverged: "diverged", Interrupted: "interrupted"}.get(type(error), "failed")  # type: ignore[arg-type]
                line, text = explain(error)
                with suppress(OSError):  # a full disk must not hide the first error
                    self.console.record(text)
                    self._end(status, getattr(error, "exit_code", 1), error=line)
                raise
            finally:
                self.console.bar.close()
                self._close_logger(1)

    def _start(self, earlier: dict[str, Any] | None) -> None:
        job, progress = self.job, self.progress
        rows = self._restore() if earlier else []
        facts, diff = provenance(job, self.state.device)
        sizes = {name: len(getattr(self.data, name).rows) for name in ("train", "val", "test")}
        known: dict[str, Any] = {"provenance": facts, "monitor": progress.monitor, "samples": sizes}
        if "WANDB_SWEEP_ID" in os.environ:  # `wandb agent` has chosen the id
            known["id"] = os.environ.get("WANDB_RUN_ID")
        if (self.folder / "result.json").exists():
            known["id"] = files.read_result(self.folder)["id"]
        if earlier:
            known |= {key: earlier[key] for key in ("choices", "provenance", "setting")}
            known["resumes"] = [*earlier.get("resumes", []), facts | {"step": progress.step}]
        known.setdefault("setting", job_name(o for o in job.overrides if not o.startswith("seed=")))
        self.result = describe(job, fingerprints=self.data.fingerprints | {"code": code_hashes(job.config)}, **known)
        if diff:
            files.write_atomic(self.folder / (f"code-step{progress.step}.diff" if earlier else "code.diff"), diff)
        files.write_atomic(self.folder / "metrics.jsonl", "".join(map(files.json_line, rows)))
        config = redact(job.config) | {key: self.result[key] for key in ("choices", "setting")}
        config["precision"] = self.state.device.precision
        self.logger = build(
            "logger", job.config["logger"], folder=self.folder, run_id=self.result["id"], name=self.folder.name,
            config=config, sweep=job.sweep and job.sweep.name,
        )  # fmt: skip
        total = self.trainer.epochs * len(self.data.train)
        self.console = Console(self.folder / "train.log", bool(job.sweep), total, self._batches_done())
        self.console.say("\n".join([model_summary(self.state.model), *self.data.notes, f"Device: {self.state.device}"]))
        if earlier:
            self.console.say(f"Continuing after {progress.epoch} epochs and {progress.batch} batches")
        self.epoch_started += time.perf_counter() - self.saved

    def _restore(self) -> list[dict[str, Any]]:
        """Load last.pt, redo what a kill may have cut off just after it, and return the metrics up to it."""
        checkpoint, progress = checkpoints.load(self.folder, "last"), self.progress
        self.state.load_state_dict(checkpoint)
        self.started -= checkpoint["seconds"]
        rows = [r for r in files.read_metrics(self.folder) if r["step"] <= progress.step]
        rows = [row for row in rows if row.get("epoch", 0) <= progress.epoch]
        if progress.batch:
            self.epoch_started -= checkpoint["epoch_seconds"]
        elif progress.epoch:
            if not rows or rows[-1].get("epoch") != progress.epoch:
                rows.append(progress.latest | {"epoch_seconds": checkpoint["epoch_seconds"]})
            if progress.best["epoch"] == progress.epoch:
                checkpoints.save(self.folder, checkpoint, ["best"])
        return rows

    def log_step(self, loss: float, lr: float, norm: Tensor | None) -> None:
        progress, size = self.progress, math.nan if norm is None else norm.item()
        self._log({"step": progress.step, "batch/loss": loss, "batch/lr": float(lr), "batch/grad_norm": size})
        place = f"epoch {progress.epoch + 1}/{self.trainer.epochs}  batch {progress.batch}/{len(self.data.train)}"
        self.console.step(place, loss, time.perf_counter() - self.started)

    def save_if_due(self) -> None:
        self.console.advance(self._batches_done())
        stop = bool(self.signals)  # read once: a signal that arrives later waits for the next step
        overdue = time.perf_counter() - self.saved > 60 * self.trainer.checkpoint_minutes
        if (stop or overdue) and self.data.train.store.resumable:
            self._save(["last"])
        if stop:
            raise self._interruption()

    def end_epoch(self) -> None:
        progress = self.progress
        self._save(["last", "best"] if progress.best is progress.latest else ["last"])
        row = progress.latest | {"epoch_seconds": self.saved - self.epoch_started}
        self.epoch_started = self.saved
        self._log(row)
        brief = {k: v for k, v in row.items() if k != "val/balanced_accuracy" or k == progress.monitor}
        self.console.say(
            f"epoch {progress.epoch}/{self.trainer.epochs}  {format_metrics(brief)}  {row['epoch_seconds']:.2f}s"
        )
        if self.signals:
            raise self._interruption()
        progress.pruned = bool(self.job.prune and self.job.prune(row))

    def finish(self, test_metrics: dict[str, float]) -> dict[str, Any]:
        self._end("finished", 0, test_metrics, stopped_by=self.progress.stop_reason())
        self.console.say(outcome(self.result, shown(self.folder)))
        return self.result

    def _batches_done(self) -> int:
        return self.progress.epoch * len(self.data.train) + self.progress.batch

    def _log(self, row: dict[str, Any]) -> None:
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(files.json_line(row))
        self.logger.log(row)

    def _save(self, names: list[str]) -> None:
        checkpoint, now = self.state.state_dict(), time.perf_counter()
        if not all(math.isfinite(p.detach().sum().item()) for p in self.state.model.parameters()):
            raise Diverged(
                f"The run diverged: the weights are not finite at step {self.progress.step}. Lower optimizer.lr."
            )
        checkpoint |= {"seconds": now - self.started, "epoch_seconds": now - self.epoch_started}
        checkpoints.save(self.folder, checkpoint, names, on_cpu=self.state.device.where.type == "cpu")
        self.saved = time.perf_counter()

    def _interruption(self) -> UserError:
        where = f"step {self.progress.step}" if self.data.train.store.resumable else f"epoch {self.progress.epoch}"
        flags = "".join(f" --config-dir {shown(folder)}" for folder in self.job.config_dirs)
        command = f"{program(self.job.command)}{flags} resume={shown(self.folder)}"
        return Interrupted(f"Interrupted, and saved after {where}. Continue with:\n  {command}")

    def _end(self, status: str, exit_code: int, test_metrics: dict[str, float] | None = None, **facts: Any) -> None:
        best = self.progress.best
        metrics = files.finite({k: v for k, v in best.items() if "/" in k} | (test_metrics or {}))
        self.result |= {"status": status, "metrics": metrics, "best_epoch": best.get("epoch"), **facts}
        self.result["epochs"] = self.progress.epoch
        files.write_atomic(self.folder / "curves.png", curves_png(files.read_metrics(self.folder), self.result))
        self.result["seconds"] = time.perf_counter() - self.started
        files.write_result(self.folder, self.result)
        self._close_logger(exit_code)

    def _close_logger(self, exit_code: int) -> None:
        logger, self.logger = self.logger, None
        if logger:
            uploads = {
                "samples": self.data.train.examples,
                "weights": {"best.pt": checkpoints.path_of(self.folder, "best")},
                "code": {name: path for name, (path, _) in code_files(self.job.config).items()},
            }
            summary = self.progress.best | self.result["metrics"] | {"status": self.result["status"]}
            if note := logger.finish(summary, exit_code, {} if exit_code else uploads):
                with suppress(OSError):
                    self.console.say(note)
