"""The criterion that the loop calls, around any loss."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.nested import map_tensors
from plainloop.base.settings import Task
from plainloop.base.wrapper import Wrapper
from plainloop.data.spec import Spec, prediction_of

REGRESSION_LOSSES = (nn.MSELoss, nn.L1Loss, nn.HuberLoss, nn.SmoothL1Loss)
CROSS_ENTROPY_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss)


class ScalarLoss(Wrapper):
    """Makes any loss give one number for a batch: `criterion(output, targets)`.

    It hands the loss what its `forward` asks for, applies class weights, and keeps the named parts for logging.
    """

    inner_name = "loss"
    weights: Tensor

    def __init__(self, loss: Callable[..., Any], spec: Spec, weights: Tensor | None = None) -> None:
        super().__init__()
        self.loss = loss
        self.spec = spec
        self.register_buffer("weights", weights)
        self.has_weights = weights is not None
        arguments = list(inspect.signature(getattr(loss, "forward", loss)).parameters.values())
        self.takes_prediction = arguments[0].annotation in (Tensor, "Tensor", "torch.Tensor")
        self.takes_inputs = "inputs" in [argument.name for argument in arguments[2:]]
        self.batch_inputs: Any = None  # `run` puts each batch's inputs here, for a loss that takes them
        self.calls: list[dict[str, Tensor]] = []  # what each call on this batch gave; `run` empties it
        self.is_built = True

    def forward(self, output: Any, targets: Tensor, inputs: Any = None) -> Tensor:
        parts = self.parts(output, targets, self.batch_inputs if inputs is None else inputs)
        self.calls.append(parts)
        return parts["loss"]

    def parts(self, output: Any, targets: Tensor, inputs: Any) -> dict[str, Tensor]:
        """The mean over the batch under "loss", and any other parts that the loss names."""
        if self.takes_prediction:
            output = self.spec.in_torch_layout(prediction_of(output), targets)
        if isinstance(output, Tensor) and output.dtype in (torch.bfloat16, torch.float16):
            output = output.float()
        if self.has_weights and self.training:  # evaluation weights every sample equally
            return self._weighted_parts(output, targets, inputs)
        return self._call_loss(output, targets, inputs)

    def _call_loss(self, output: Any, targets: Tensor, inputs: Any) -> dict[str, Tensor]:
        if self.takes_inputs:
            result = self.loss(output, targets, inputs=inputs)
        else:
            result = self.loss(output, targets)
        return result if isinstance(result, dict) else {"loss": result}

    def _weighted_parts(self, output: Any, targets: Tensor, inputs: Any) -> dict[str, Tensor]:
        """The mean over samples of each one's loss times its class's weight.

        torch's own `weight` divides by each batch's total weight, so accumulated batches would differ from one
        large batch.
        """
        if targets.is_floating_point():  # mixup's probabilities: each class in the mix counts by its own weight
            weighted_targets = targets * self.weights
            sample_weights = weighted_targets.sum(dim=1)
            targets = weighted_targets / sample_weights[:, None].clamp(min=1e-12)
            count = torch.tensor(len(targets))
        else:
            counts = targets != self.spec.ignore_index
            sample_weights = self.weights[targets * counts] * counts
            count = counts.sum()

        if is_plain_cross_entropy(self.loss):
            unreduced = copy.copy(cast(nn.CrossEntropyLoss, self.loss))
            unreduced.reduction = "none"
            total = (unreduced(output, targets) * sample_weights).sum()
            return {"loss": total if self.reduction == "sum" else total / count}

        # Any other loss gives only a mean, so it is called once for each set of samples that share a weight.
        parts: dict[str, Any] = defaultdict(float)
        for weight in sample_weights.unique():
            chosen = sample_weights == weight
            share = chosen.sum() / count
            for name, value in self._call_loss(*rows_of((output, targets, inputs), chosen)).items():
                parts[name] += value * share * weight if name == "loss" else value * share
        return parts


class LogSoftmaxNLL(nn.NLLLoss):
    """Cross-entropy in its two steps. Log-probabilities pass through the first unchanged."""

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        log_probabilities = logits.log_softmax(dim=1)
        if not targets.is_floating_point():
            return super().forward(log_probabilities, targets)
        losses = -(targets * log_probabilities).sum(dim=1)  # mixup's probabilities, which NLLLoss does not take
        return losses if self.reduction == "none" else losses.mean()


class NoLoss(nn.Module):
    """`loss=none`: for a loop that computes its own loss. The data then needs no labels."""

    task = "other"

    def forward(self, output: Any, targets: Tensor) -> Tensor:
        raise UserError(
            "With loss=none there is no criterion to train or validate with. Choose a loss, or use a loop that "
            "computes its own and gives run.validate its own scores."
        )


def task_of(loss_class: object) -> Task:
    """A loss classifies, unless it states another `task` or derives from one of torch's that does not."""
    if hasattr(loss_class, "task"):
        return loss_class.task
    if isinstance(loss_class, type) and issubclass(loss_class, REGRESSION_LOSSES):
        return "regression"
    if isinstance(loss_class, type) and issubclass(loss_class, nn.BCEWithLogitsLoss):
        return "multilabel"
    return "classification"


def is_plain_cross_entropy(loss: Callable[..., Any]) -> bool:
    """Whether it can give each sample's loss. A subclass with a `forward` of its own may ignore `reduction`."""
    forward = getattr(type(loss), "forward", None)
    return forward in (nn.CrossEntropyLoss.forward, nn.NLLLoss.forward, LogSoftmaxNLL.forward)


def class_weights(weight: Literal["balanced"] | list[float], counts: Tensor | None) -> Tensor:
    """Weights that average 1 over the training samples, so that they leave the size of a step alone."""
    if counts is None or (weight != "balanced" and len(weight) != len(counts)):
        raise UserError(f"loss.weight={weight} needs a classification task, and `balanced` or one number per class.")
    if weight == "balanced":
        weights = 1 / counts.clamp(min=1)
    else:
        weights = torch.tensor(weight, dtype=torch.float32)
    return weights * counts.sum() / (weights * counts).sum()


def rows_of(batch: Any, chosen: Tensor) -> Any:
    """The chosen rows of each tensor that has a row per sample."""
    return map_tensors(lambda tensor: tensor[chosen] if tensor.shape[:1] == chosen.shape else tensor, batch)
