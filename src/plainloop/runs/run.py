"""The `run` that a loop is handed. It keeps the position, logs, saves and restores."""

import inspect
from collections.abc import Iterator
from typing import TypeVar, cast

import numpy as np
from torch import Tensor, nn

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.base.nested import to_host
from plainloop.data.pipeline.batches import Split, TrainingBatch
from plainloop.data.pipeline.stores import Pair
from plainloop.optim import zero_momentum
from plainloop.runs.guards import Guards
from plainloop.runs.recorder import Recorder
from plainloop.runs.state import Checkpoint, State, Stateful
from plainloop.runs.switches import read_switches
from plainloop.runs.validation import Evaluate, Validation, validate
from plainloop.runs.values import as_number

Thing = TypeVar("Thing")


class Run:
    def __init__(self, state: State, recorder: Recorder, guards: Guards, evaluate: Evaluate) -> None:
        self.folder = recorder.job.folder
        self._state = state
        self._progress = state.progress
        self._recorder = recorder
        self._guards = guards
        self._evaluate = evaluate

        self._has_started = False
        self._in_epoch = False
        self._took_batches = False  # in this epoch
        self._pass: Iterator[TrainingBatch] | None = None
        self._batch: TrainingBatch | None = None  # the one that the loop is working on
        self._batches_taken = 0
        self._validation: Validation | None = None  # of this epoch
        self._last_validated = state.model

    @property
    def step(self) -> int:
        """Steps done. A step is one batch, or trainer.accumulate of them."""
        return self._progress.step

    @property
    def starts_step(self) -> bool:
        """Whether this batch is the first of its step."""
        return self._current_batch().starts_step

    @property
    def ends_step(self) -> bool:
        """Whether this batch is the last of its step."""
        self._guards.loop_accumulates = True
        return self._current_batch().ends_step

    @property
    def batch_share(self) -> float:
        """This batch's share of the samples of its step."""
        return self._current_batch().step_share

    def add(self, name: str, thing: Thing) -> Thing:
        """Make a module, an optimizer or anything with a `state_dict` part of the run. Use what this returns."""
        state = self._state
        if self._has_started:
            raise UserError(f"run.add({name!r}, ...) must come before run.epochs(), or a resumed run would miss it.")
        if name in state.added:
            raise UserError(f"run.add was given the name {name!r} twice. Give each thing its own.")
        if not isinstance(thing, Stateful) or isinstance(thing, type):
            raise UserError(
                f"run.add({name!r}, ...) needs something with state_dict and load_state_dict, not a "
                f"{type(thing).__name__}. A tensor goes into a module, such as nn.ParameterList([tensor])."
            )
        state.add(name, thing)
        if isinstance(thing, nn.Module):
            state.device.place(thing)
            state.device.compile(thing)
        if ranks.COUNT > 1:  # each rank has built its own, with its own random numbers
            thing.load_state_dict(ranks.from_first(lambda: to_host(thing.state_dict())))
        if isinstance(thing, nn.Module):
            return cast(Thing, state.across_ranks(thing))
        return thing

    def epochs(self) -> Iterator[int]:
        """The epochs that are left, counted from 0. A stopped run is restored here, after the lines above the loop."""
        if self._has_started:
            raise UserError("run.epochs() can be called only once. For phases, use an `if` on the epoch in one loop.")
        self._has_started = True
        self._recorder.record_lineage()
        self._state.scheduler.include_new_groups()
        for optimizer in self._state.optimizer_names:
            zero_momentum(optimizer)
        self._state.switches_at_start = read_switches(self._state.modules())
        self._restore(self._recorder.take_epoch_start())
        frame = inspect.currentframe()
        self._guards.at_start(loop_variables=frame.f_back.f_locals if frame and frame.f_back else {})
        return self._each_epoch()

    def batches(self, split: Split) -> Iterator[Pair]:
        """This epoch's training batches. Any other split comes whole and in order, and moves nothing."""
        if split is not self._state.data.train:
            return iter(split)
        if not self._in_epoch or self._took_batches or self._validation:
            raise UserError("run.batches(data.train) goes inside `for epoch in run.epochs()`, once, before validating.")
        self._took_batches = True
        self._restore(self._recorder.take_checkpoint())  # if it stopped inside this epoch
        return self._each_batch()

    def log(self, **values: float | np.number | Tensor) -> None:
        """Each value becomes batch/NAME and, averaged over the epoch, train/NAME."""
        for name, value in values.items():
            if self._batch:
                self._state.values.add(name, value, self._batches_taken, self._batch.samples)
            elif self._in_epoch:
                self._state.values.add(name, value, batch=None, samples=1)
            else:
                self._recorder.log_outside_epochs(name, float(as_number(name, value)))

    def log_images(self, **images: Tensor | np.ndarray) -> None:
        """An image or a batch of them becomes one picture, in the folder's pictures/ and in W&B."""
        for name, value in images.items():
            self._recorder.log_images(name, value)

    def log_text(self, **texts: str) -> None:
        """Each text is shown, and goes to the folder's texts/ and to W&B."""
        for name, text in texts.items():
            self._recorder.log_text(name, str(text))

    def log_histogram(self, **tensors: Tensor | np.ndarray) -> None:
        """The values become a histogram, in the folder's histograms/ and in W&B."""
        for name, value in tensors.items():
            self._recorder.log_histogram(name, value)

    def validate(self, model: nn.Module, /, **scores: float | np.number | Tensor) -> dict[str, float]:
        """Score `model` on the validation split, or take the given scores instead. Returns them, as val/NAME.

        These weights become best.pt if trainer.monitor says so. The epoch is saved once its remaining lines have run.
        Below the loop, as after averaging or pruning, they become best.pt whatever their scores.
        """
        if not self._has_started or self._validation:
            raise UserError("run.validate ends an epoch, so call it once in each. For other scores, call evaluate().")
        self._end_batch()
        self._validation = validate(self._state, model, scores, self._evaluate)
        self._last_validated = model
        metrics = self._validation.metrics
        if not self._in_epoch:
            self._recorder.keep_final_weights(self._validation)
        return metrics

    def end(self) -> None:
        """Called once the loop has returned. If it left early, what it trained since the last epoch is kept."""
        self._end_batch()
        if self._in_epoch:
            self._progress.left_early = True
            if self._progress.inside_epoch:
                self._end_epoch()
        if not self._progress.latest:
            raise UserError("The loop trained nothing. It must take batches from run.batches, inside run.epochs().")
        self._guards.at_end()

    def _each_epoch(self) -> Iterator[int]:
        while not self._progress.stop_reason():
            self._in_epoch = True
            self._took_batches = False
            yield self._progress.epoch
            self._end_epoch()

    def _each_batch(self) -> Iterator[Pair]:
        while not self._progress.epoch_is_complete():
            batch = self._start_batch()
            if batch is None:
                continue
            yield batch.inputs, batch.targets
            if self._validation:
                raise UserError("run.validate ends the epoch. To validate inside a pass, set trainer.val_every_steps.")
            self._end_batch()
            if batch.ends_step:
                self._recorder.save_if_due()  # every few minutes, and on Ctrl-C

    def _start_batch(self) -> TrainingBatch | None:
        """None if a stream has ended sooner than it did when it was counted."""
        state = self._state
        progress = self._progress
        if progress.pass_is_complete:
            self._end_pass()
        if self._pass is None:
            self._pass = state.data.train.training_pass(progress.passes, progress.batch, progress.accumulate)
        batch = next(self._pass, None)
        if batch is None:
            if progress.batch == 0:
                raise UserError("The training stream gave no samples. Its __iter__ must start afresh each time.")
            progress.batch = progress.batches_per_pass
            return None

        self._batch = batch
        self._batches_taken += 1
        state.start_batch(batch)
        return batch

    def _end_batch(self) -> None:
        batch = self._batch
        if batch is None:
            return
        self._guards.after_batch()
        self._log_parts_of_loss()
        self._state.share_buffers()
        self._batch = None
        self._progress.batch += 1
        if batch.ends_step:
            self._progress.step += 1
            if self._state.logs_step:
                self._recorder.log_step()
                self._guards.after_logged_step()

    def _log_parts_of_loss(self) -> None:
        """From the criterion's first call on this batch: a second one, as in SAM, is at other weights."""
        calls = self._state.criterion.calls
        if calls and len(calls[0]) > 1:
            self.log(**{name: value for name, value in calls[0].items() if name != "loss"})

    def _end_pass(self) -> None:
        self._pass = None
        self._progress.passes += 1
        self._progress.batch = 0
        self._state.scheduler.end_pass()

    def _end_epoch(self) -> None:
        progress = self._progress
        self._end_batch()
        if not progress.inside_epoch:
            raise UserError(f"Epoch {progress.epoch} took no step. Train on run.batches(data.train) in each epoch.")
        left_the_pass = not progress.val_every_steps and not progress.epoch_is_complete()  # by a `break`
        if progress.pass_is_complete or left_the_pass:
            self._end_pass()

        is_last = progress.left_early or progress.length_is_reached()
        if is_last and not self._validation and self._state.scorable and not progress.own_scores:
            self.validate(self._last_validated)
        self._guards.at_epoch_end(validated=self._validation is not None)
        self._in_epoch = False
        progress.epoch += 1
        self._recorder.end_epoch(self._validation)
        self._validation = None

    def _current_batch(self) -> TrainingBatch:
        if self._batch is None:
            raise UserError("run.starts_step, ends_step and batch_share describe a batch of run.batches(data.train).")
        return self._batch

    def _restore(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._state.restore(checkpoint)
