"""The built-in metrics. A whole split's predictions may not fit in memory, so each is summed up batch by batch."""

import math
from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

Metric = Callable[[Tensor, Tensor], float | Tensor]  # one of your own gets a whole split's predictions and targets


class ClassCounts:
    """For a class for each sample, or for each token or pixel."""

    def __init__(self, num_classes: int) -> None:
        self.actual = torch.zeros(num_classes, dtype=torch.int64)
        self.predicted = torch.zeros(num_classes, dtype=torch.int64)
        self.correct = torch.zeros(num_classes, dtype=torch.int64)

    def add(self, guesses: Tensor, targets: Tensor) -> None:
        """Both have a class index for each sample or element."""
        size = len(self.actual)
        self.actual += targets.bincount(minlength=size).cpu()
        self.predicted += guesses.bincount(minlength=size).cpu()
        self.correct += targets[guesses == targets].bincount(minlength=size).cpu()

    def merge(self, other: Self) -> None:
        self.actual += other.actual
        self.predicted += other.predicted
        self.correct += other.correct

    def precision(self) -> Tensor:
        return self.correct.double() / self.predicted

    def recall(self) -> Tensor:
        return self.correct.double() / self.actual

    def iou(self) -> Tensor:
        """Intersection over union, for each class. It is NaN for one that neither occurs nor is predicted."""
        return self.correct.double() / (self.actual + self.predicted - self.correct)

    def metrics(self) -> dict[str, float]:
        return {
            "accuracy": (self.correct.sum().double() / self.actual.sum()).item(),
            "balanced_accuracy": self.recall().nanmean().item(),  # over the classes that are present
        }


class ElementCounts(ClassCounts):
    def metrics(self) -> dict[str, float]:
        return super().metrics() | {"iou": self.iou().nanmean().item()}


class Errors:
    """For regression, in the target's units."""

    def __init__(self) -> None:
        self.count = 0
        self.absolute = 0.0
        self.squared = 0.0

    def add(self, values: Tensor, targets: Tensor) -> None:
        errors = values - targets
        self.count += errors.numel()
        self.absolute += errors.abs().sum().item()
        self.squared += errors.square().sum().item()

    def merge(self, other: Self) -> None:
        self.count += other.count
        self.absolute += other.absolute
        self.squared += other.squared

    def metrics(self) -> dict[str, float]:
        return {"mae": self.absolute / self.count, "rmse": math.sqrt(self.squared / self.count)}


class Decisions:
    """For several labels of a sample, each a yes or a no."""

    def __init__(self) -> None:
        self.count = 0
        self.correct = 0

    def add(self, logits: Tensor, targets: Tensor) -> None:
        self.count += targets.numel()
        self.correct += int(((logits > 0) == (targets > 0.5)).sum())

    def merge(self, other: Self) -> None:
        self.count += other.count
        self.correct += other.correct

    def metrics(self) -> dict[str, float]:
        return {"accuracy": self.correct / self.count}


BY_TASK = {  # the first of each is the default monitor
    "classification": ["accuracy", "balanced_accuracy"],
    "regression": ["mae", "rmse"],
    "multilabel": ["accuracy"],
    "other": [],
}
MODES = {  # whether a higher or a lower value is better
    "accuracy": "max",
    "balanced_accuracy": "max",
    "iou": "max",
    "mae": "min",
    "rmse": "min",
    "loss": "min",
    "full_loss": "min",
}
