"""Decide when a run saves and when it stops, and tell the writer. Every rank has one; only the first writes."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from torch import Tensor

from plainloop.base import ranks
from plainloop.base.errors import Diverged, Interrupted, UserError, disk_errors, suggest
from plainloop.base.quoting import shell_word
from plainloop.config.job import Job
from plainloop.runs import checkpoints
from plainloop.runs.console import outcome
from plainloop.runs.files import checkpoint_path, write_atomic
from plainloop.runs.folder import explain, shown
from plainloop.runs.guards import Guards
from plainloop.runs.lineage import Lineage
from plainloop.runs.loggers import ignore_own_wandb_calls
from plainloop.runs.provenance import program
from plainloop.runs.signals import stop_requests
from plainloop.runs.state import Checkpoint, State, Weights
from plainloop.runs.validation import Validation
from plainloop.runs.writer import Writer

DIVERGENCE_MEND = "Lower optimizer.lr, set trainer.clip_norm=1, or find the cause with debug=anomaly."


class Recorder:
    def __init__(self, job: Job, state: State, guards: Guards, checkpoint: Checkpoint | None) -> None:
        self.job = job
        self.state = state
        self.guards = guards
        self.progress = state.progress
        self.checkpoint = checkpoint  # to continue from, until `run` has taken it
        self.last_is_epoch_start = False  # whether last.pt is from the end of the epoch before this one
        self.progress_at_start = state.progress.state_dict()
        self.checkpoint_seconds = 60 * state.progress.trainer.checkpoint_minutes
        self.writer: Writer | None = None
        self.signals: list[int] = []
        self.started = self.epoch_started = self.saved = time.perf_counter()

    @contextmanager
    def recording(self, earlier: dict[str, Any] | None, lineage: Lineage) -> Iterator[None]:
        """Start the run, or continue the `earlier` one. However it ends, result.json and W&B say so."""
        if self.checkpoint:
            self.progress.load_state_dict(self.checkpoint["progress"])
        with stop_requests() as self.signals:
            if ranks.FIRST:
                self.writer = Writer(self.job, self.state, earlier, self.checkpoint, lineage)
            else:
                ignore_own_wandb_calls(self.job.config["logger"])
            self._start_clocks()
            try:
                with disk_errors():
                    if not self.progress.inside_epoch:  # it may have been stopped just before it asked
                        self._ask_whether_pruned()
                    yield
                    self._require_sound_data()
            except BaseException as error:
                self._record_failure(error)
                raise

    def take_epoch_start(self) -> Checkpoint | None:
        """The state in which this epoch began, so that its first lines run again as they did. None is the first."""
        if not self.checkpoint:
            return None
        if not self.progress.inside_epoch:
            self.last_is_epoch_start = True
            return self.take_checkpoint()
        if self.progress.epoch == 0:
            self.progress.load_state_dict(self.progress_at_start)
            return None
        return ranks.from_first(self._load_epoch_start)

    def _load_epoch_start(self) -> Checkpoint:
        if checkpoint_path(self.job.folder, "epoch_start").exists():
            checkpoint = checkpoints.load(self.job.folder, "epoch_start")
            if checkpoint["progress"]["epoch"] == self.progress.epoch:
                checkpoint["progress"]["left_early"] = False  # the run did go on from there
                return checkpoint
        return checkpoints.load(self.job.folder, "last")  # the nearest there is, if that file has been lost

    def take_checkpoint(self) -> Checkpoint | None:
        checkpoint = self.checkpoint
        self.checkpoint = None
        return checkpoint

    def record_lineage(self) -> None:
        if self.writer:
            self.writer.record_lineage()

    def say(self, text: str) -> None:
        if self.writer:
            self.writer.console.say(text)

    def log_step(self) -> None:
        state = self.state
        self._read_values()
        measured = state.measured.get("optimizer") or next(iter(state.measured.values()), {})
        newest = state.values.take_newest()
        if self.writer:
            self.writer.log_step(newest, measured, seconds=time.perf_counter() - self.started)

    def log_outside_epochs(self, name: str, value: float) -> None:
        if self.writer and not self.checkpoint:  # a resumed run has logged the lines above its loop already
            self.writer.log({"step": self.progress.step, f"train/{name}": value})

    def log_images(self, name: str, images: Tensor | np.ndarray) -> None:
        if self.writer and not self.checkpoint:
            self.writer.log_images(name, images)

    def log_text(self, name: str, text: str) -> None:
        if self.writer and not self.checkpoint:
            self.writer.log_text(name, text)

    def log_histogram(self, name: str, values: Tensor | np.ndarray) -> None:
        if self.writer and not self.checkpoint:
            self.writer.log_histogram(name, values)

    def save_if_due(self) -> None:
        if self.writer:
            self.writer.console.advance(self.progress.step)
        is_overdue = time.perf_counter() - self.saved > self.checkpoint_seconds
        must_stop, is_overdue = ranks.any_of(bool(self.signals), is_overdue)
        if (must_stop or is_overdue) and self.state.data.train.store.indexed:
            self._require_sound_data()
            self._keep_epoch_start()
            self._save(["last"], validated=None)
        if must_stop:
            raise self._interruption()

    def end_epoch(self, validation: Validation | None) -> None:
        progress = self.progress
        self._read_values()
        metrics = {f"train/{name}": mean for name, mean in self.state.values.take_means().items()}
        if validation:
            metrics |= validation.metrics
        self._check_metrics(metrics)
        self._require_sound_data()

        progress.add_row(metrics)
        monitored = metrics.get(str(progress.monitor))
        if monitored is not None:
            self.state.scheduler.end_validation(monitored)
        names = ["last", "best"] if progress.latest_is_best else ["last"]
        self._save(names, validated=validation.weights if validation else None)
        self.last_is_epoch_start = True
        if self.writer:
            checkpoint_path(self.job.folder, "epoch_start").unlink(missing_ok=True)
            self.writer.log_epoch(seconds=self.saved - self.epoch_started)
        self.epoch_started = self.saved

        (must_stop,) = ranks.any_of(bool(self.signals))
        if must_stop:
            raise self._interruption()
        self._ask_whether_pruned()

    def keep_final_weights(self, validation: Validation) -> None:
        """last.pt stays as the last epoch left it, so that a run which is made longer goes on from there."""
        progress = self.progress
        self._check_metrics(progress.latest | validation.metrics)
        training = {name: value for name, value in progress.latest.items() if not name.startswith("val/")}
        progress.latest = training | validation.metrics
        progress.best = progress.latest
        self._save(["best"], validation.weights)
        if self.writer:
            self.writer.result["validated_after_loop"] = True
            self.writer.log_epoch(seconds=self.saved - self.epoch_started)

    def finish(self, test_metrics: dict[str, float]) -> dict[str, Any]:
        """Returns the result, which only the first rank has."""
        if not self.writer:
            return {}
        seconds = time.perf_counter() - self.started
        stopped_by = self.progress.stop_reason()
        result = self.writer.end(0, test_metrics, status="finished", seconds=seconds, stopped_by=stopped_by)
        self.say(outcome(result, shown(self.job.folder)))
        return result

    def _ask_whether_pruned(self) -> None:
        if self.job.prune and self.progress.monitor in self.progress.latest:
            self.progress.pruned = self.job.prune(self.progress.latest)

    def _require_sound_data(self) -> None:
        """Data that is read as the run goes can change, or turn out to hold copies. So can a parent opened late."""
        self.state.data.require_sound()
        self.record_lineage()

    def _start_clocks(self) -> None:
        self.started = self.epoch_started = self.saved = time.perf_counter()
        if self.checkpoint:
            self.started -= self.checkpoint["seconds"]
            if self.progress.inside_epoch:
                self.epoch_started -= self.checkpoint["epoch_seconds"]

    def _read_values(self) -> None:
        self.state.values.read()
        self._require_finite("train/loss", self.state.values.totals.get("loss", 0.0))

    def _check_metrics(self, metrics: dict[str, float]) -> None:
        self._require_finite("val/loss", metrics.get("val/loss", 0.0))
        monitor = self.progress.monitor
        was_validated = any(name.startswith("val/") for name in metrics)
        if monitor and monitor not in metrics and (was_validated or monitor.startswith("train/")):
            raise UserError(
                f"trainer.monitor={monitor} is not logged. {suggest(monitor, metrics)} "
                "Or keep the last weights, with trainer.monitor=null."
            )
        if self.progress.trainer.stop_at_loss is not None and "train/loss" not in metrics:
            raise UserError("trainer.stop_at_loss has no effect, because the loop does not call run.log(loss=...).")

    def _require_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            place = f"by step {self.progress.step}, in epoch {self.progress.latest.get('epoch', 0) + 1}"
            raise Diverged(f"The run diverged: {name} is {value} {place}. {DIVERGENCE_MEND}")

    def _keep_epoch_start(self) -> None:
        if self.writer and self.last_is_epoch_start:
            content = checkpoint_path(self.job.folder, "last").read_bytes()
            write_atomic(checkpoint_path(self.job.folder, "epoch_start"), content, durable=True)
        self.last_is_epoch_start = False

    def _save(self, names: list[str], validated: Weights | None) -> None:
        self.guards.before_saving()
        self._read_values()
        modules = self.state.modules().values()
        total = sum(parameter.detach().sum() for module in modules for parameter in module.parameters())
        if not math.isfinite(total):
            place = f"at step {self.progress.step}"
            raise Diverged(f"The run diverged: its weights are not finite {place}. {DIVERGENCE_MEND}")

        checkpoint = self.state.checkpoint(validated)
        for key in ("model", "unaveraged_model"):
            if key in checkpoint:
                self.guards.require_same_layers(checkpoint[key])
        checkpoint["seconds"] = time.perf_counter() - self.started
        checkpoint["epoch_seconds"] = time.perf_counter() - self.epoch_started
        if self.writer:
            checkpoints.save(self.job.folder, checkpoint, names)
        self.saved = time.perf_counter()

    def _record_failure(self, error: BaseException) -> None:
        if not self.writer:
            return
        explanation = explain(error, self.job.secrets)
        exit_code = error.exit_code if isinstance(error, UserError) else 1
        status = error.run_status if isinstance(error, UserError) else "failed"
        seconds = time.perf_counter() - self.started
        with suppress(OSError):  # a full disk must not hide the first error
            self.writer.console.record(explanation.text)
        with suppress(OSError):
            self.writer.end(exit_code, {}, status=status, seconds=seconds, error=explanation.line)

    def _interruption(self) -> Interrupted:
        place = f"step {self.progress.step}" if self.state.data.train.store.indexed else f"epoch {self.progress.epoch}"
        if self.job.needs_hydra:
            mend = f"To continue, repeat the command with hydra.run.dir={shown(self.job.folder)}"
            return Interrupted(f"Interrupted, and saved after {place}. {mend}")
        words = [program(self.job.command)]
        words += [f"--config-dir {shown(folder)}" for folder in self.job.config_dirs]
        words += [shell_word(word) for word in self.job.overrides if re.match(r"trust=|[\w.+]*_target_=", word)]
        words.append(f"resume={shown(self.job.folder)}")
        return Interrupted(f"Interrupted, and saved after {place}. Continue with:\n  {' '.join(words)}")
