"""Try a model on one batch before training, to stop the mistakes that would crash late or train badly."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.data.spec import Spec
from plainloop.losses import prediction_of

MISFIT = re.compile(r"shape|size|channel|dimension|\dD.* input|same dtype|scalar type|index out of range", re.I)


@torch.no_grad()
def probe(model: nn.Module, inputs: Any, spec: Spec) -> None:
    """Raise if the model does not fit the data. Its weights and statistics stay as they were."""
    try:
        model.eval()(inputs)  # gives lazy layers their shapes
        buffers = [buffer.clone() for buffer in model.buffers()]
        with torch.random.fork_rng(devices=[]):
            output = model.train()(inputs)
    except (RuntimeError, ValueError, IndexError) as error:
        if "more than 1 value per channel" in str(error):
            raise UserError("Batch norm needs at least two samples in a batch. Raise data.batch_size.") from None
        if not MISFIT.search(str(error)):
            raise
        raise UserError(
            f"The model does not fit the data, whose samples have the shape {tuple(spec.input_shape)}: "
            f"{str(error).splitlines()[0]}. Let its constructor take input_shape, or num_features for flat input."
        ) from None
    for buffer, saved in zip(model.buffers(), buffers):
        buffer.copy_(saved)
    if spec.task == "other":
        return
    prediction = prediction_of(output)
    shape = tuple(prediction.shape[1:])
    if shape != (spec.num_outputs,) and (shape, spec.task, spec.num_outputs) != ((), "regression", 1):
        raise UserError(
            f"The model gives outputs of shape {shape} for a sample, but the data needs ({spec.num_outputs},). "
            "Let its constructor take num_classes or num_outputs."
        )
    if spec.task == "classification" and _is_softmax(prediction):
        raise UserError(
            "The model ends in softmax, and the loss applies softmax itself. Done twice, it flattens the "
            "gradients and trains badly without any error. Return the logits: remove the last softmax."
        )


def _is_softmax(values: Tensor) -> bool:
    """Along the classes, or by a second mistake along the batch."""
    return bool((values >= 0).all()) and any(((values.sum(dim) - 1).abs() < 1e-4).all() for dim in (0, 1))
