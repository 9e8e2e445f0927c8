"""`init_from=RUN`: start a new run from another run's best weights, or from some of them."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from plainloop.base import ranks
from plainloop.base.errors import UserError, listed, suggest
from plainloop.data.spec import Spec
from plainloop.runs import checkpoints
from plainloop.runs.parents import note_parent

Weights = dict[str, Any]


def start_from(model: nn.Module, spec: Spec, run: Path, layers: list[str] | dict[str, str] | None) -> str:
    """Load the weights whose names the two models share, or the given `layers`. Returns what to tell the user."""
    note_parent(str(run))
    checkpoint = ranks.from_first(lambda: checkpoints.load(run, "best"))
    stored: Weights = checkpoint["model"]
    own: Weights = model.state_dict()

    if layers:
        sources = _chosen_layers(own, stored, layers if isinstance(layers, dict) else dict(zip(layers, layers)))
    else:
        stored_spec = Spec(**checkpoint["data"])
        _require_same_features(run, stored_spec, spec)
        sources = {name: name for name in own if name in stored}
        if _has_other_outputs(stored_spec, spec):
            head = _last_layer(model, spec.num_outputs)
            sources = {name: source for name, source in sources.items() if _layer_of(name) != head}
    if not sources:
        raise UserError(
            f"init_from={run}: the two models share no layer's name. This one has {_listed(list(own), own)}; that one "
            f'has {_listed(list(stored), stored)}. Pair them with "init_layers={{HERE:THERE}}"'
        )

    misfits = [name for name, source in sources.items() if _shape(own[name]) != _shape(stored[source])]
    if misfits:
        raise UserError(
            f"init_from={run}: its weights do not fit this model ({', '.join(misfits[:4])}). Use that run's model "
            'settings and inputs of the same shape, or load only some layers with "init_layers=[NAME]"'
        )
    own.update({name: stored[source] for name, source in sources.items()})
    model.load_state_dict(own)

    lines = [f"Starting from the weights of {run}", f"  loaded: {_listed(list(sources), own)}"]
    new = [name for name in own if name not in sources]
    if new:
        lines.append(f"  new: {_listed(new, own)}")
    unused = [name for name in stored if name not in set(sources.values())]
    if unused:
        lines.append(f"  not used: {_listed(unused, stored)}")
    return "\n".join(lines)


def _chosen_layers(own: Weights, stored: Weights, layers: dict[str, str]) -> dict[str, str]:
    """For each of this model's weights in the chosen layers, its name in the stored model."""
    sources = {}
    for own_layer, stored_layer in layers.items():
        names = [name for name in own if _is_inside(name, own_layer)]
        if not names:
            raise UserError(f"init_layers: this model has no weights in {own_layer}. {suggest(own_layer, _parts(own))}")
        for name in names:
            rest = name.removeprefix(own_layer).removeprefix(".")
            source = f"{stored_layer}.{rest}".strip(".")
            if source not in stored:
                raise UserError(
                    f"init_layers: that run's model has no {source}. {suggest(stored_layer, _parts(stored))}"
                )
            sources[name] = source
    return sources


def _require_same_features(run: Path, old: Spec, new: Spec) -> None:
    """data=table reads by the parent's encoding. A source of the user's own around it may not have passed that on."""
    if old.table and new.table and old.table["columns"] != new.table["columns"]:
        raise UserError(
            f"init_from={run}: its first layer would get other features. Let your source take `trained_spec` and hand "
            "it to `table`; or load only the later layers, with init_layers."
        )


def _has_other_outputs(old: Spec, new: Spec) -> bool:
    if "other" in (old.task, new.task) and old.task == new.task:
        return False
    return (old.task, old.classes, old.num_outputs) != (new.task, new.classes, new.num_outputs)


def _last_layer(model: nn.Module, num_outputs: int) -> str | None:
    """The last linear layer or convolution with as many outputs as the data needs."""
    found = None
    for name, layer in model.named_modules():
        if num_outputs in (getattr(layer, "out_features", None), getattr(layer, "out_channels", None)):
            found = name
    return found


def _shape(value: object) -> tuple[int, ...] | None:
    return tuple(value.shape) if isinstance(value, Tensor) else None


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]


def _is_inside(name: str, layer: str) -> bool:
    return layer in ("", name) or name.startswith(f"{layer}.")


def _parts(weights: Weights) -> list[str]:
    return list(dict.fromkeys(name.partition(".")[0] for name in weights))


def _listed(names: list[str], weights: Weights) -> str:
    """The largest layers that hold these weights and no others: `encoder`, rather than each of its weights."""
    chosen = set(names)
    with_others = {layer for name in weights if name not in chosen for layer in _enclosing(name)}
    layers = [next(layer for layer in _enclosing(name) if layer not in with_others) for name in names]
    return listed(list(dict.fromkeys(layers)), at_most=8)


def _enclosing(name: str) -> list[str]:
    """a.b.weight gives a, a.b and a.b.weight."""
    words = name.split(".")
    return [".".join(words[:count]) for count in range(1, len(words) + 1)]
