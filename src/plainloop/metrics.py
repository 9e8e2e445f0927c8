"""Metrics: functions of a whole split's predictions (logits, or values in the target's units) and targets."""

from collections.abc import Callable

import torch
from torch import Tensor

Metric = Callable[[Tensor, Tensor], float | Tensor]


def accuracy(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits.argmax(dim=1) == targets).double().mean()


def balanced_accuracy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean recall of the classes that are present."""
    counts = targets.bincount()
    hits = targets[logits.argmax(dim=1) == targets].bincount(minlength=len(counts))
    return (hits.double() / counts)[counts > 0].mean()


def label_accuracy(logits: Tensor, targets: Tensor) -> Tensor:
    """The share of all yes-or-no decisions that are right."""
    return ((logits > 0) == (targets > 0.5)).double().mean()


def mae(values: Tensor, targets: Tensor) -> Tensor:
    return (values - targets).abs().mean()


def rmse(values: Tensor, targets: Tensor) -> Tensor:
    return (values - targets).square().mean().sqrt()


class ClassCounts:
    """For a label at each token or pixel. A whole split's logits may not fit in memory, so only counts are kept."""

    def __init__(self, num_classes: int) -> None:
        self.actual = torch.zeros(num_classes, dtype=torch.int64)
        self.predicted = torch.zeros(num_classes, dtype=torch.int64)
        self.correct = torch.zeros(num_classes, dtype=torch.int64)

    def add(self, guesses: Tensor, targets: Tensor) -> None:
        """Both have a class index for each element."""
        size = len(self.actual)
        self.actual += targets.bincount(minlength=size).cpu()
        self.predicted += guesses.bincount(minlength=size).cpu()
        self.correct += targets[guesses == targets].bincount(minlength=size).cpu()

    def merge(self, other: "ClassCounts") -> None:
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
            "balanced_accuracy": self.recall().nanmean().item(),
            "iou": self.iou().nanmean().item(),
        }


BY_TASK: dict[str, dict[str, Metric]] = {  # the first of each is the default monitor
    "classification": {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy},
    "regression": {"mae": mae, "rmse": rmse},
    "multilabel": {"accuracy": label_accuracy},
    "other": {},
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
