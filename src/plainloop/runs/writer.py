"""Write a run's record: result.json, metrics.jsonl, checkpoints, curves.png, train.log and the W&B mirror."""

import os
import secrets
from contextlib import suppress
from typing import Any

from plainloop.base.redact import redact
from plainloop.config.instantiate import build
from plainloop.config.job import Job, job_name
from plainloop.data.pipeline.batches import Data
from plainloop.runs import checkpoints, files
from plainloop.runs.console import Console, model_summary
from plainloop.runs.curves import curves_png
from plainloop.runs.folder import describe
from plainloop.runs.identity import code_files, code_hashes
from plainloop.runs.provenance import provenance
from plainloop.runs.state import State


class Writer:
    def __init__(self, job: Job, state: State, data: Data, earlier: Any, checkpoint: Any) -> None:
        """Begin the record, or cut the `earlier` run's back to its `checkpoint`."""
        self.job, self.folder, self.data, self.progress = job, job.folder, data, state.progress
        progress, (facts, diff) = state.progress, provenance(job, state.device)
        known: dict[str, Any] = {
            "id": self._run_id(),
            "choices": job.choices,
            "setting": job_name(override for override in job.overrides if not override.startswith("seed=")),
            "monitor": progress.monitor,
            "samples": {name: len(getattr(data, name).rows) for name in ("train", "val", "test")},
            "provenance": facts,
            "fingerprints": data.fingerprints | {"code": code_hashes(job.config)},
        }
        if earlier:
            known |= {key: earlier[key] for key in ("choices", "provenance", "setting")}
            known["resumes"] = [*earlier.get("resumes", []), facts | {"step": progress.step}]
        rows = self._rows_up_to(checkpoint) if earlier else []

        config = redact(job.config) | {key: known[key] for key in ("choices", "setting")}
        config["precision"] = state.device.precision
        place = {"folder": self.folder, "name": self.folder.name, "sweep": job.sweep and job.sweep.name}
        self.logger = build("logger", job.config["logger"], run_id=known["id"], config=config, **place)
        self.result = describe(job, **known)
        if diff:
            files.write_atomic(self.folder / (f"code-step{progress.step}.diff" if earlier else "code.diff"), diff)
        files.write_atomic(self.folder / "metrics.jsonl", "".join(map(files.json_line, rows)))
        done, total = progress.epoch * len(data.train) + progress.batch, progress.trainer.epochs * len(data.train)
        self.console = Console(self.folder / "train.log", bool(job.sweep), total, done)
        self.console.say("\n".join([model_summary(state.model), *data.notes, f"Device: {state.device}"]))
        if earlier:
            self.console.say(f"Continuing after {progress.epoch} epochs and {progress.batch} batches")

    def _run_id(self) -> str:
        """One id for the folder's whole life. Under `wandb agent`, the agent has chosen it."""
        if (self.folder / "result.json").exists() and (stored := files.read_result(self.folder).get("id")):
            return stored
        return os.environ.get("WANDB_RUN_ID", "") * ("WANDB_SWEEP_ID" in os.environ) or secrets.token_hex(5)

    def _rows_up_to(self, checkpoint: dict[str, Any]) -> list[dict[str, Any]]:
        """Also redoes what a kill may have cut off just after last.pt: best.pt, and the epoch's row."""
        progress, rows = self.progress, files.read_metrics(self.folder)
        rows = [row for row in rows if row["step"] <= progress.step and row.get("epoch", 0) <= progress.epoch]
        if progress.epoch and not progress.batch:
            if not rows or rows[-1].get("epoch") != progress.epoch:
                rows.append(progress.latest | {"epoch_seconds": checkpoint["epoch_seconds"]})
            if progress.best["epoch"] == progress.epoch:
                self.save(checkpoint, ["best"])
        return rows

    def log(self, row: dict[str, Any]) -> None:
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(files.json_line(row))
        self.logger.log(row)

    def save(self, checkpoint: dict[str, Any], names: list[str]) -> None:
        checkpoints.save(self.folder, checkpoint, names)

    def end(self, exit_code: int, test_metrics: dict[str, float], **facts: Any) -> dict[str, Any]:
        best = self.progress.best
        metrics = files.finite({name: value for name, value in best.items() if "/" in name} | test_metrics)
        self.result |= {"metrics": metrics, "best_epoch": best.get("epoch"), "epochs": self.progress.epoch, **facts}
        self.console.bar.close()
        try:
            files.write_atomic(self.folder / "curves.png", curves_png(files.read_metrics(self.folder), self.result))
            files.write_result(self.folder, self.result)
        finally:
            uploads = {
                "samples": self.data.examples,
                "weights": {"best.pt": checkpoints.path_of(self.folder, "best")},
                "code": {name: path for name, (path, _) in code_files(self.job.config).items()},
            }
            summary = best | metrics | {"status": self.result["status"]}
            if note := self.logger.finish(summary, exit_code, {} if exit_code else uploads):
                with suppress(OSError):
                    self.console.say(note)
        return self.result


class NoWriter:
    """For every rank but the first: any call does nothing."""

    def __getattr__(self, _: str) -> "NoWriter":
        return self

    def __call__(self, *_: Any, **__: Any) -> None:
        pass
