"""What the loop reports to. It decides when to save and when to stop, and tells the writer."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torch import Tensor

from plainloop.base import ranks
from plainloop.base.errors import Diverged, Interrupted, disk_errors
from plainloop.config.job import Job
from plainloop.data.pipeline.batches import Data
from plainloop.runs import checkpoints
from plainloop.runs.console import format_metrics, outcome
from plainloop.runs.folder import explain, shown
from plainloop.runs.provenance import program
from plainloop.runs.signals import stop_requests
from plainloop.runs.state import State
from plainloop.runs.writer import NoWriter, Writer


class Recorder:
    def __init__(self, job: Job, state: State, data: Data) -> None:
        self.job, self.state, self.batches, self.data = job, state, data.train, data
        self.progress, self.trainer = state.progress, state.progress.trainer

    @contextmanager
    def recording(self, earlier: dict[str, Any] | None) -> Iterator[None]:
        """Start the run, or continue the `earlier` one. However it ends, result.json and W&B say so."""
        checkpoint = {"seconds": 0.0}
        if earlier:
            checkpoint = ranks.from_first(lambda: checkpoints.load(self.job.folder, "last"))
            self.state.load_state_dict(checkpoint)
        with stop_requests() as self.signals:
            self.writer: Any = (
                Writer(self.job, self.state, self.data, earlier, checkpoint) if ranks.FIRST else NoWriter()
            )
            self.saved = time.perf_counter()
            self.started = self.saved - checkpoint["seconds"]
            self.epoch_started = self.saved - (checkpoint["epoch_seconds"] if self.progress.batch else 0)
            del checkpoint
            try:
                with disk_errors():
                    yield
            except BaseException as error:
                line, text = explain(error)
                with suppress(OSError):  # a full disk must not hide the first error
                    self.writer.console.record(text)
                with suppress(OSError):
                    self._end(
                        getattr(error, "exit_code", 1), {}, status=getattr(error, "run_status", "failed"), error=line
                    )
                raise

    def say(self, text: str) -> None:
        self.writer.console.say(text)

    def log_step(self, loss: float, lr: float, norm: Tensor | None) -> None:
        progress, size = self.progress, math.nan if norm is None else norm.item()
        self.writer.log({"step": progress.step, "batch/loss": loss, "batch/lr": float(lr), "batch/grad_norm": size})
        place = f"epoch {progress.epoch + 1}/{self.trainer.epochs}  batch {progress.batch}/{len(self.batches)}"
        self.writer.console.step(place, loss, time.perf_counter() - self.started)

    def save_if_due(self) -> None:
        self.writer.console.advance(self.progress.epoch * len(self.batches) + self.progress.batch)
        minutes = (time.perf_counter() - self.saved) / 60
        stop, overdue = ranks.any_of(bool(self.signals), minutes > self.trainer.checkpoint_minutes)
        if (stop or overdue) and self.batches.store.resumable:
            self._save(["last"])
        if stop:
            raise self._interruption()

    def end_epoch(self) -> None:
        progress = self.progress
        self._save(["last", "best"] if progress.best is progress.latest else ["last"])
        seconds, self.epoch_started = self.saved - self.epoch_started, self.saved
        self.writer.log(progress.latest | {"epoch_seconds": seconds})
        brief = {k: v for k, v in progress.latest.items() if k != "val/balanced_accuracy" or k == progress.monitor}
        self.say(f"epoch {progress.epoch}/{self.trainer.epochs}  {format_metrics(brief)}  {seconds:.2f}s")
        if ranks.any_of(bool(self.signals))[0]:
            raise self._interruption()
        progress.pruned = bool(self.job.prune and self.job.prune(progress.latest))

    def finish(self, test_metrics: dict[str, float]) -> dict[str, Any]:
        if result := self._end(0, test_metrics, status="finished", stopped_by=self.progress.stop_reason()):
            self.say(outcome(result, shown(self.job.folder)))
        return result

    def _end(self, exit_code: int, test_metrics: dict[str, float], **facts: Any) -> dict[str, Any]:
        return self.writer.end(exit_code, test_metrics, seconds=time.perf_counter() - self.started, **facts)

    def _save(self, names: list[str]) -> None:
        checkpoint, now = self.state.state_dict(), time.perf_counter()
        if not math.isfinite(sum(p.detach().sum() for p in self.state.model.parameters())):
            raise Diverged(
                f"The run diverged: its weights are not finite at step {self.progress.step}. Lower optimizer.lr."
            )
        self.writer.save(checkpoint | {"seconds": now - self.started, "epoch_seconds": now - self.epoch_started}, names)
        self.saved = time.perf_counter()

    def _interruption(self) -> Interrupted:
        where = f"step {self.progress.step}" if self.batches.store.resumable else f"epoch {self.progress.epoch}"
        flags = "".join(f" --config-dir {shown(folder)}" for folder in self.job.config_dirs)
        flags += "".join(
            f" {override}" for override in self.job.overrides if re.match(r"trust=|[\w.+]*_target_=", override)
        )
        command = f"{program(self.job.command)}{flags} resume={shown(self.job.folder)}"
        return Interrupted(f"Interrupted, and saved after {where}. Continue with:\n  {command}")
