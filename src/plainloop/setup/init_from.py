"""`init_from=RUN`: start a new run from another run's best weights."""

from pathlib import Path

from torch import nn

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.data.spec import Spec
from plainloop.runs import checkpoints


def start_from(model: nn.Module, spec: Spec, run: Path) -> str:
    """Load the weights. If the classes differ, the last linear layer stays new. Returns a line for the user."""
    checkpoint, own = ranks.from_first(lambda: checkpoints.load(run, "best")), model.state_dict()
    weights, old = dict(checkpoint["model"]), checkpoint["data"]
    new_head = (old["task"], old["classes"], old["num_outputs"]) != (spec.task, spec.classes, spec.num_outputs)
    if new_head:
        heads = [name for name, layer in model.named_modules() if getattr(layer, "out_features", 0) == spec.num_outputs]
        weights |= {key: value for key, value in own.items() if key.rpartition(".")[0] in heads[-1:]}
    misfits = [
        key for key in own | weights if key not in own or key not in weights or own[key].shape != weights[key].shape
    ]
    if misfits:
        raise UserError(
            f"init_from={run}: its weights do not fit this model ({', '.join(misfits[:4])}). "
            "Use that run's model settings, and inputs of the same shape."
        )
    model.load_state_dict(weights)
    return f"Starting from the weights of {run}" + ", with a new head" * new_head
