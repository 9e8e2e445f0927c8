"""The criterion that the loop calls, around any loss."""

import inspect
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.settings import Task

TASKS: dict[Any, Task] = {
    **dict.fromkeys([nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss], "regression"),
    nn.BCEWithLogitsLoss: "multilabel",
}


def task_of(loss_class: Any) -> Task:
    """A loss of your own states `task`, unless it classifies."""
    return getattr(loss_class, "task", TASKS.get(loss_class, "classification"))


def prediction_of(output: Any) -> Tensor:
    """The output itself, the first of a tuple such as (logits, log_probabilities), or a dict's logits."""
    if isinstance(output, dict):
        return output["logits"] if "logits" in output else next(iter(output.values()))
    return output[0] if isinstance(output, tuple | list) else output


class LogSoftmaxNLL(nn.NLLLoss):
    """Cross-entropy in its two steps. Log-probabilities pass through the first unchanged."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_probabilities = logits.log_softmax(dim=1)
        if targets.is_floating_point():  # mixup's targets are probabilities, which NLLLoss does not take
            return -(targets * log_probabilities).sum(dim=1).mean()
        return super().forward(log_probabilities, targets)


def class_weights(weight: Literal["balanced"] | list[float] | None, counts: Tensor | None) -> Tensor | None:
    """Weights that average 1 over the training samples, so that they leave the size of a step alone."""
    if weight is None:
        return None
    if counts is None or (weight != "balanced" and len(weight) != len(counts)):
        raise UserError(f"loss.weight={weight} needs a classification task, and `balanced` or one number per class.")
    weights = 1 / counts.clamp(min=1) if weight == "balanced" else torch.tensor(weight, dtype=torch.float32)
    return weights * counts.sum() / (weights * counts).sum()


class Criterion(nn.Module):
    """Returns {"loss": the mean over the batch}, and any named parts that the loss reports.

    torch's losses get the prediction in float32. Any other loss gets the model's whole output, and the
    inputs too if it has a third argument of that name.
    """

    weights: Tensor | None

    def __init__(self, loss: Callable[..., Any], task: Task, weights: Tensor | None = None) -> None:
        super().__init__()
        self.loss, self.regression = loss, task == "regression"
        self.standard = type(loss).__module__.startswith(("torch.nn", __name__))
        self.takes_inputs = "inputs" in list(inspect.signature(getattr(loss, "forward", loss)).parameters)[2:]
        self.register_buffer("weights", weights)

    def forward(self, output: Any, targets: Tensor, inputs: Any) -> dict[str, Tensor]:
        if not self.standard:
            result = self.loss(output, targets, inputs=inputs) if self.takes_inputs else self.loss(output, targets)
            return result if isinstance(result, dict) else {"loss": result}
        prediction = prediction_of(output).float()
        if self.regression:
            prediction = prediction.reshape(targets.shape)  # (N,) against (N, 1) would broadcast to (N, N)
        if self.weights is None or not self.training:  # evaluation weights every sample equally
            return {"loss": self.loss(prediction, targets)}
        # Weighted one-hot targets give the plain mean of weighted losses. torch's own `weight` divides by each
        # batch's total weight, which would make accumulated batches differ from one large batch.
        if not targets.is_floating_point():
            targets = nn.functional.one_hot(targets, len(self.weights))
        return {"loss": self.loss(prediction, targets * self.weights)}
