"""Metrics: functions of a whole split's predictions (logits, or values in the target's units) and targets."""

from collections.abc import Callable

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


BY_TASK: dict[str, dict[str, Metric]] = {  # the first of each is the default monitor
    "classification": {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy},
    "regression": {"mae": mae, "rmse": rmse},
    "multilabel": {"accuracy": label_accuracy},
    "other": {},
}
MODES = {"accuracy": "max", "balanced_accuracy": "max", "mae": "min", "rmse": "min", "loss": "min", "full_loss": "min"}
