"""Where a run stands: its position, running losses, best epoch, and whether it should stop."""

import math
from typing import Any

import torch
from torch import Tensor

from plainloop.base import ranks
from plainloop.base.errors import Diverged, UserError, suggest
from plainloop.base.settings import Trainer


class Progress:
    SAVED = ("epoch", "batch", "step", "samples", "totals", "latest", "best")

    def __init__(self, trainer: Trainer, monitor: str | None) -> None:
        self.trainer, self.monitor = trainer, monitor  # with no monitor, the last epoch is the best
        self.epoch = self.step = 0  # both count what is complete
        self.batch, self.samples = 0, 0.0  # within this epoch
        self.totals: dict[str, float] = {}
        self.latest: dict[str, float] = {}
        self.best: dict[str, float] = {}
        self.pruned = False
        self._unread: list[tuple[dict[str, Tensor], float]] = []

    def add(self, losses: dict[str, Tensor], samples: float) -> None:
        """Count a minibatch. Its losses stay on the device: reading one would make the host wait."""
        self._unread.append((losses, samples))
        self.batch += 1

    def batch_loss(self) -> float:
        """Read the waiting losses into the epoch's totals, and return the latest minibatch's."""
        if not self._unread:
            return math.nan
        values = iter(torch.stack([loss for losses, _ in self._unread for loss in losses.values()]).tolist())
        mine = [({name: next(values) * samples for name in losses}, samples) for losses, samples in self._unread]
        for parts in zip(*ranks.gather(mine)):  # in order, so that the sums do not depend on when they are read
            for sums, samples in parts:
                self.samples += samples
                self.totals |= {name: self.totals.get(name, 0.0) + value for name, value in sums.items()}
        self._unread.clear()
        self._require_finite("train/loss", self.totals["loss"])
        return sum(sums["loss"] for sums, _ in parts) / sum(samples for _, samples in parts)

    def _require_finite(self, name: str, value: float) -> None:
        if not math.isfinite(value):
            raise Diverged(
                f"The run diverged: {name} is {value} by step {self.step}, in epoch {self.epoch + 1}. "
                "Lower optimizer.lr, set trainer.clip_norm=1, or find the cause with debug=anomaly."
            )

    def training_losses(self) -> dict[str, float]:
        self.batch_loss()
        return {f"train/{name}": total / self.samples for name, total in self.totals.items()}

    def end_epoch(self, metrics: dict[str, float]) -> None:
        if self.monitor and self.monitor not in metrics:
            raise UserError(f"trainer.monitor={self.monitor} is not logged. {suggest(self.monitor, metrics)}")
        self._require_finite("val/loss", metrics.get("val/loss", 0))
        self.epoch, self.batch, self.samples, self.totals = self.epoch + 1, 0, 0, {}
        self.latest = {"epoch": self.epoch, "step": self.step, **metrics}
        if not self.best or self._rank(self.latest) < self._rank(self.best):
            self.best = self.latest

    def _rank(self, row: dict[str, float]) -> tuple[float, float]:
        """Lower is better. Accuracy often ties on a small validation set; the loss then decides."""
        if not self.monitor:
            return -row["epoch"], 0
        value = row[self.monitor] * (-1 if self.trainer.monitor_mode == "max" else 1)
        return math.inf if math.isnan(value) else value, row.get("val/loss", 0)

    def stop_reason(self) -> str | None:
        trainer = self.trainer
        if self.latest and trainer.stop_at_loss is not None and self.latest["train/loss"] <= trainer.stop_at_loss:
            return "trainer.stop_at_loss"
        if self.best and trainer.patience and self.epoch - self.best["epoch"] >= trainer.patience:
            return "trainer.patience"
        return "trainer.epochs" if self.epoch >= trainer.epochs else "pruning" if self.pruned else None

    def state_dict(self) -> dict[str, Any]:
        self.batch_loss()
        return {name: getattr(self, name) for name in self.SAVED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self.SAVED:
            setattr(self, name, state[name])
