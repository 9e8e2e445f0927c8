"""What `run.validate` does: score a model, and keep a copy of the weights that were scored."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from torch import nn

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.base.nested import map_tensors
from plainloop.data.pipeline.batches import Split
from plainloop.losses import ScalarLoss
from plainloop.runs.scores import Evaluation
from plainloop.runs.state import State, Weights
from plainloop.runs.values import as_number

Evaluate = Callable[[nn.Module, ScalarLoss, Split], Evaluation]  # it is in loop.py


@dataclass
class Validation:
    metrics: dict[str, float]
    weights: Weights


def validate(state: State, model: nn.Module, own_scores: Mapping[str, object], evaluate: Evaluate) -> Validation:
    bare_model = _unwrapped(model, like=state.model)
    state.share_buffers()
    state.progress.own_scores = bool(own_scores)

    metrics = {}
    if own_scores:
        by_rank = ranks.gather({name: float(as_number(name, value)) for name, value in own_scores.items()})
        for name in own_scores:
            metrics[f"val/{name}"] = sum(scores[name] for scores in by_rank) / ranks.COUNT
    elif state.data.val:
        metrics |= score(state, model, state.data.val, evaluate, prefix="val/")
    if state.progress.trainer.full_train_loss:
        losses = evaluate(model, state.criterion, replace(state.data.train, metrics={})).losses
        metrics |= {f"train/full_{name}": value for name, value in losses.items()}
    return Validation(metrics, weights=map_tensors(lambda tensor: tensor.clone(), bare_model.state_dict()))


def score(state: State, model: nn.Module, split: Split, evaluate: Evaluate, prefix: str) -> dict[str, float]:
    with state.device.without_compiling():  # so that `plainloop evaluate` gives the very same numbers
        evaluation = evaluate(model, state.criterion, split)
    return {prefix + name: value for name, value in evaluation.scores.items()}


def _unwrapped(module: nn.Module, like: nn.Module) -> nn.Module:
    """The model inside wrappers such as DistributedDataParallel, torch.compile's or AveragedModel."""
    inner = module
    while not _is_copy(inner, like):
        children = list(inner.children())
        if len(children) != 1:
            raise UserError(
                f"run.validate was given a {type(module).__name__}, which is neither the model nor a copy of it. "
                "Its weights could not be opened later: make it the config's model."
            )
        inner = children[0]
    return inner


def _is_copy(module: nn.Module, model: nn.Module) -> bool:
    if module is model:
        return True
    return isinstance(module, type(model)) and module.state_dict().keys() == model.state_dict().keys()
