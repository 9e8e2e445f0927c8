"""Where a run stands: its position, its best epoch, and whether it should stop."""

import math
from typing import Any

from plainloop.base.settings import RunSettings

Row = dict[str, float]
AUTO_STEPS = 20  # with trainer.epochs=auto, a run has this many steps times the root of its training samples
AUTO_EPOCHS = 20


class Progress:
    """An epoch is what lies between two validations: one pass over the training split, or trainer.val_every_steps."""

    SAVED = ("epoch", "step", "passes", "batch", "latest", "best", "latest_is_best", "own_scores", "left_early")

    def __init__(self, trainer: RunSettings, samples: int, batches_per_pass: int, accumulate: int) -> None:
        self.trainer = trainer
        self.monitor = trainer.monitor
        self.max_steps = trainer.max_steps
        self.val_every_steps = trainer.val_every_steps
        self.log_every_steps = trainer.log_every_steps
        self.accumulate = accumulate

        self.batches_per_pass = batches_per_pass
        self.steps_per_pass = math.ceil(batches_per_pass / accumulate)
        if trainer.epochs == "auto":
            self.max_steps = self.max_steps or AUTO_EPOCHS * math.ceil(AUTO_STEPS * math.sqrt(samples) / AUTO_EPOCHS)
            self.val_every_steps = self.val_every_steps or math.ceil(self.max_steps / AUTO_EPOCHS)
            self.total_steps = self.max_steps
        else:
            self.total_steps = self.max_steps or trainer.epochs * self.steps_per_pass
        self.total_passes = math.ceil(self.total_steps / self.steps_per_pass)
        self.total_epochs = math.ceil(self.total_steps / (self.val_every_steps or self.steps_per_pass))

        self.epoch = 0  # these four count what is complete
        self.step = 0
        self.passes = 0
        self.batch = 0  # within this pass
        self.latest: Row = {}  # the rows of the last epoch and of the best one
        self.best: Row = {}
        self.latest_is_best = False
        self.left_early = False  # by a `break` or `return` in the loop
        self.own_scores = False  # whether the loop scores the model itself
        self.pruned = False

    @property
    def inside_epoch(self) -> bool:
        """Whether there have been steps since the last epoch ended."""
        return self.step > self.latest.get("step", 0)

    @property
    def pass_is_complete(self) -> bool:
        return self.batch >= self.batches_per_pass

    def epoch_is_complete(self) -> bool:
        if self.length_is_reached():
            return True
        if self.val_every_steps:
            return self.inside_epoch and self.step % self.val_every_steps == 0
        return self.pass_is_complete

    def length_is_reached(self) -> bool:
        if self.max_steps:
            return self.step >= self.max_steps
        passes = self.passes + 1 if self.pass_is_complete else self.passes
        return passes >= self.total_passes

    def add_row(self, metrics: Row) -> None:
        self.latest = {"epoch": self.epoch, "step": self.step, **metrics}
        if self.monitor not in self.best:
            self.latest_is_best = True  # with nothing to compare by, the last weights are kept
        elif self.monitor not in self.latest:
            self.latest_is_best = False
        else:
            self.latest_is_best = self._rank(self.latest) < self._rank(self.best)
        if self.latest_is_best:
            self.best = self.latest

    def _rank(self, row: Row) -> tuple[float, float]:
        """Lower is better. Accuracy often ties on a small validation set; the loss then decides."""
        value = row[str(self.monitor)]
        if math.isnan(value):
            value = math.inf
        elif self.trainer.monitor_mode == "max":
            value = -value
        return value, row.get("val/loss", 0)

    def stop_reason(self) -> str | None:
        trainer = self.trainer
        if self.inside_epoch:
            return None  # a run that was stopped after its last step has yet to validate
        if trainer.stop_at_loss is not None and self.latest.get("train/loss", math.inf) <= trainer.stop_at_loss:
            return "trainer.stop_at_loss"
        if trainer.patience and self.best and self.epoch - self.best["epoch"] >= trainer.patience:
            return "trainer.patience"
        if self.length_is_reached():
            return "trainer.max_steps" if trainer.max_steps else "trainer.epochs"
        if self.left_early:
            return "the loop"
        if self.pruned:
            return "pruning"
        return None

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.SAVED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.SAVED:
            setattr(self, name, state[name])
