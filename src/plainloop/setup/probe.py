"""Try the model and the loss on one batch before training, to stop the mistakes that would train badly in silence."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.nested import map_tensors
from plainloop.base.randomness import keeping_random_state
from plainloop.data.pipeline.batches import Split
from plainloop.data.spec import Spec, prediction_of
from plainloop.device import is_out_of_memory
from plainloop.losses import ScalarLoss
from plainloop.runs.scores import keeping_modes


@torch.no_grad()
def probe(
    model: nn.Module, criterion: ScalarLoss, split: Split, class_dim: int | None, loop_has_own_loss: bool
) -> bool:
    """Whether `criterion(model(inputs), targets)` works, which validation and the test need.

    It need not: a generator takes noise. So an error in the model's or the loss's own code is not raised here. If it
    is a bug, the loop meets it at its first step, with the traceback.
    """
    inputs, targets = split.first()
    with keeping_modes(model, criterion):
        output = _output_of(model, inputs, single_sample=len(targets) == 1)
        if output is None:
            return False
        try:
            _check_prediction(output, targets, split.spec, class_dim)
        except UserError:
            if loop_has_own_loss:
                return False
            raise
        return _loss_works(criterion.eval(), output, targets, inputs)


def _raise_if_from_device(error: Exception) -> None:
    """Memory that another job holds for a moment says nothing about the model."""
    if is_out_of_memory(error):
        raise error


def _output_of(model: nn.Module, inputs: Any, single_sample: bool) -> Any:
    """The output in train mode, or None. The model's statistics and the random state stay as they were."""
    try:
        model.eval()
        model(inputs)  # gives lazy layers their shapes
    except Exception as error:
        _raise_if_from_device(error)
        return None

    output = _training_output(model, inputs)
    if output is None and single_sample:
        twice = map_tensors(lambda tensor: torch.cat([tensor, tensor]), inputs)
        if _training_output(model, twice) is not None:
            raise UserError(
                "This model cannot train on one sample at a time, as batch norm cannot. Raise data.batch_size."
            )
    return output


def _training_output(model: nn.Module, inputs: Any) -> Any:
    saved_buffers = [buffer.clone() for buffer in model.buffers()]
    try:
        model.train()
        with torch.random.fork_rng(devices=[]):
            return model(inputs)
    except Exception as error:
        _raise_if_from_device(error)
        return None
    finally:
        for buffer, saved in zip(model.buffers(), saved_buffers):
            buffer.copy_(saved)


def _check_prediction(output: Any, targets: Tensor, spec: Spec, class_dim: int | None) -> None:
    if spec.task == "other":
        return
    prediction = prediction_of(output)
    shape = tuple(prediction.shape[1:])
    if spec.per_element:
        spec.class_dim = _class_dim(shape, tuple(targets.shape[1:]), spec, class_dim)
    elif spec.has_masks and not _fits(shape, spec):
        raise UserError(
            f"The model gives outputs of shape {shape} for a sample, but a mask has {tuple(spec.target_shape)}. "
            "With this loss num_classes counts a mask's values: give the model a channel for each of the mask's."
        )
    elif not _fits(shape, spec):
        raise UserError(
            f"The model gives outputs of shape {shape} for a sample, but the data needs ({spec.num_outputs},). "
            "Let its constructor take num_classes or num_outputs. "
            "If the loss is not given the data's targets, add +loss.task=other."
        )
    if spec.task == "classification" and _is_softmax(prediction, spec.class_dim):
        raise UserError(
            "The model ends in softmax, and the loss applies softmax itself. Done twice, it flattens the "
            "gradients and trains badly without any error. Return the logits: remove the last softmax."
        )


def _fits(shape: tuple[int, ...], spec: Spec) -> bool:
    if spec.task == "classification":
        return shape == (spec.num_outputs,)
    target_sizes = [size for size in spec.target_shape if size != 1]
    return [size for size in shape if size != 1] == target_sizes or shape == (spec.num_outputs,)


def _class_dim(shape: tuple[int, ...], target_shape: tuple[int, ...], spec: Spec, given: int | None) -> int:
    """torch's layers put the classes first, (N, classes, height, width), and sequence models last."""
    layouts = {1: (spec.num_outputs, *target_shape), -1: (*target_shape, spec.num_outputs)}
    possible = [dim for dim, layout in layouts.items() if shape == layout and given in (None, dim)]
    if not possible:
        message = (
            f"The targets have the shape {target_shape} for a sample, so the model must give {layouts[1]} or "
            f"{layouts[-1]}, but it gives {shape}."
        )
        if len(shape) == 1:
            message += " For one label per sample, save labels (argmax of one-hot rows); for numbers, use loss=mse."
        raise UserError(message)
    if len(possible) == 2 and not spec.images:
        raise UserError(
            f"The model gives {shape} for a sample, and either dimension could be the classes. "
            "Add +loss.class_dim=-1 if they come last, or +loss.class_dim=1 if they come first."
        )
    return possible[0]


def _is_softmax(values: Tensor, class_dim: int) -> bool:
    """Along the classes, or by a second mistake along the batch."""
    if (values < 0).any():
        return False
    return any(bool(((values.sum(dim) - 1).abs() < 1e-4).all()) for dim in (class_dim, 0))


def _loss_works(criterion: ScalarLoss, output: Any, targets: Tensor, inputs: Any) -> bool:
    state = copy.deepcopy(criterion.state_dict())
    try:
        with keeping_random_state():
            criterion.parts(output, targets, inputs)
            broadcasts = _broadcasts(criterion, output, targets, inputs)
    except Exception as error:
        _raise_if_from_device(error)
        return False
    finally:
        criterion.load_state_dict(state)
    if broadcasts:
        raise UserError(
            f"The loss compares every prediction with every target: the model gives the shape {tuple(output.shape)} "
            f"and the targets have {tuple(targets.shape)}, so they broadcast. Make the two shapes equal."
        )
    return True


def _broadcasts(criterion: ScalarLoss, output: Any, targets: Tensor, inputs: Any) -> bool:
    """If (N,) against (N, 1) becomes (N, N), the order of the targets makes no difference."""
    if criterion.spec.task != "regression" or not isinstance(output, Tensor) or output.ndim != 1 or len(output) < 2:
        return False
    values = torch.linspace(-1, 1, len(output), device=output.device)
    matched = criterion.parts(values, values[:, None], inputs)["loss"]
    mismatched = criterion.parts(values, values.flip(0)[:, None], inputs)["loss"]
    return bool(torch.isclose(matched, mismatched))
