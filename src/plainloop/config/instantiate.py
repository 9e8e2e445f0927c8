"""Check a config node against the signature of its `_target_`, and build the object."""

import inspect
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Annotated, Any, get_origin

from hydra.utils import get_object, instantiate
from pydantic import ConfigDict, Field, PositiveInt, TypeAdapter, ValidationError

from plainloop.base.errors import UserError, suggest
from plainloop.base.settings import NonNegative, Positive, Probability

Config = dict[str, Any]
UNSET = (None, "???")
TORCH_RANGES = {  # torch checks these late or not at all
    "optimizer.lr": NonNegative,
    "loss.label_smoothing": Probability,
    "scheduler.step_size": PositiveInt,
    "scheduler.gamma": Positive,
    "scheduler.factor": Annotated[float, Field(gt=0, le=1)],
    "scheduler.eta_min": NonNegative,
    "scheduler.pct_start": Annotated[float, Field(gt=0, lt=1)],
}


def target_of(key: str, node: Any) -> Any:
    if not isinstance(node, dict) or "_target_" not in node:
        raise UserError(f"{key} has no _target_. Name the class or function that builds it.")
    try:
        return get_object(node["_target_"])
    except (ImportError, ValueError) as error:
        if not isinstance(error.__cause__, ModuleNotFoundError | AttributeError | None):
            raise  # the module was found, and has a bug
        raise UserError(
            f"{key}._target_={node['_target_']} cannot be imported: {error.__cause__ or error}. "
            "Check its spelling, and that its module is installed or in the current folder."
        ) from None


@cache
def _adapter(kind: Any) -> TypeAdapter:
    return TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value` as the type `kind`, or an error that names `key`."""
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        reasons = dict.fromkeys(
            e["msg"].removeprefix("Input ") for e in error.errors() if e["type"] != "is_instance_of"
        )
        wrong = f"should be a list, such as [{value}]" if get_origin(kind) is Sequence else "has the wrong type"
        raise UserError(f"{key}={value} is not allowed: it {', or '.join(reasons) or wrong}.") from None


def arguments(
    key: str, target: Callable[..., Any], node: Config, supplied: Collection[str] = (), also_known: Collection[str] = ()
) -> Config:
    """The node's keys as arguments for `target`. `supplied` names those that arrive at run time."""
    parameters = inspect.signature(target).parameters
    named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    open_ended = any(p.kind == p.VAR_KEYWORD for p in parameters.values())
    typed = target.__module__.startswith(("plainloop.", "torch."))  # other people's annotations may be loose
    found = {}
    for name, value in node.items():
        path = f"{key}.{name}"
        if name.startswith("_") or (name in supplied and value in UNSET):
            continue
        if name not in named and not open_ended:
            raise UserError(f"{path} is not a setting of {target.__name__}. {suggest(name, [*named, *also_known])}")
        kind = TORCH_RANGES.get(path, named[name].annotation if typed and name in named else Any)
        if kind is inspect.Parameter.empty or isinstance(kind, str) or "_target_" in str(value) or value == "???":
            kind = Any
        found[name] = checked(path, value, kind)
    required = [name for name, p in named.items() if p.default is p.empty and name not in {*found, *supplied}]
    for name in required * (not node.get("_partial_")) + [name for name, value in found.items() if value == "???"]:
        raise UserError(f"{key}.{name} needs a value. Add {key}.{name}=...")
    return found


def build(key: str, node: Config, subclass: type | None = None, /, **runtime: Any) -> Any:
    """Instantiate `node`, adding each run-time value that its target asks for by name and its keys leave unset."""
    target = target_of(key, node)
    given = arguments(key, target, node, runtime)
    asked = {*inspect.signature(target).parameters, *node} - given.keys()
    special = {name: value for name, value in node.items() if name.startswith("_")}
    make = instantiate(special | given | {"_partial_": True, "_convert_": "all"})
    make = partial(subclass, **make.keywords) if subclass else make
    if node.get("_partial_"):
        return make
    try:
        return make(**{name: value for name, value in runtime.items() if name in asked})
    except ValueError as error:
        if not target.__module__.startswith("torch."):
            raise
        raise UserError(f"{key}: {str(error).rstrip('.')}. Change that setting.") from None
