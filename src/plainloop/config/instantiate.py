"""Check a config node against the signature of its `_target_`, and build the object."""

import inspect
import logging
import re
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Annotated, Any, Literal, get_args, get_origin

from hydra.utils import get_object, instantiate
from pydantic import ConfigDict, Field, PositiveInt, PydanticUserError, TypeAdapter, ValidationError

from plainloop.base.errors import UserError, suggest
from plainloop.base.redact import MASK
from plainloop.base.settings import NonNegative, Positive, Probability
from plainloop.config.defaults import UNSET, Config, flatten

TORCH_RANGES = {  # torch checks these late or not at all
    "optimizer.lr": NonNegative,
    "optimizer.momentum": NonNegative,
    "optimizer.weight_decay": NonNegative,
    "loss.label_smoothing": Probability,
    "scheduler.step_size": PositiveInt,
    "scheduler.gamma": Positive,
    "scheduler.factor": Positive,
    "scheduler.eta_min": NonNegative,
    "scheduler.pct_start": Annotated[float, Field(gt=0, lt=1)],
}
ADAPTERS: dict[str, TypeAdapter[Any]] = {}  # making one takes a millisecond


def build(key: str, node: Config, /, **supplied: Any) -> Any:
    """Instantiate `node`, adding each supplied value that its target asks for by name and its keys leave unset."""
    target = target_of(key, node)
    given = arguments(key, target, node, supplied)
    inner_objects = _build_inner_nodes(key, node, given, supplied)
    hydra_keys = {name: value for name, value in node.items() if name.startswith("_")}
    keys = {name: value for name, value in given.items() if name not in inner_objects}
    make = instantiate(hydra_keys | keys, _partial_=True, _convert_="all")  # this builds the other nested nodes
    if _stays_partial(key, target, node):
        return make
    asked_for = {*inspect.signature(target).parameters, *node} - given.keys() - set(_positional(target, node))
    return make(**inner_objects, **{name: value for name, value in supplied.items() if name in asked_for})


def _build_inner_nodes(key: str, node: Config, given: Config, supplied: Config) -> Config:
    """Those that cannot do without a supplied value, as a teacher inside a loss cannot without input_shape."""
    if node.get("_partial_") or node.get("_recursive_") is False:
        return {}
    built = {}
    for name, inner in given.items():
        if is_node(inner) and not inner.get("_partial_"):
            target = target_of(f"{key}.{name}", inner)
            is_python = inspect.isfunction(target) or inspect.isfunction(getattr(target, "__init__", None))
            missing = _missing(target, inner) if is_python else []  # what is written in C may have no signature
            lacking = {fact: supplied[fact] for fact in missing if fact in supplied}
            if lacking:
                built[name] = build(f"{key}.{name}", inner, **lacking)
    return built


def _stays_partial(key: str, target: Callable[..., Any], node: Config) -> bool:
    """Other templates mark an optimizer `_partial_`, and finish the call themselves. For a group, `build` does."""
    if not node.get("_partial_"):
        return False
    is_group = "." not in key
    return not is_group or (key == "loss" and not isinstance(target, type))  # a function is called for each batch


def _positional(target: Callable[..., Any], node: Config) -> list[str]:
    """The parameters that `_args_` fills."""
    parameters = [each for each in named_parameters(target).values() if each.kind != each.KEYWORD_ONLY]
    return [each.name for each in parameters[: len(node.get("_args_", []))]]


def _missing(target: Callable[..., Any], node: Config) -> list[str]:
    """The parameters that have no default, and that the node leaves unset."""
    required = [name for name, each in named_parameters(target).items() if each.default is each.empty]
    return [name for name in required if name not in node and name not in _positional(target, node)]


def is_node(value: object) -> bool:
    return isinstance(value, dict) and "_target_" in value


def targets_in(value: Any) -> Iterator[Any]:
    """Every `_target_` in a config, at any depth."""
    if isinstance(value, dict):
        if "_target_" in value:
            yield value["_target_"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from targets_in(item)


def target_of(key: str, node: Any) -> Callable[..., Any]:
    """The class or function that the node names."""
    if not is_node(node):
        raise UserError(f"{key} has no _target_. Name the class or function that builds it.")
    name = node["_target_"]
    hydras_logger = logging.getLogger("hydra.utils")
    was_disabled = hydras_logger.disabled
    hydras_logger.disabled = True  # it would report the error too
    try:
        return get_object(name)
    except (ImportError, ValueError) as error:
        if not isinstance(error.__cause__, ModuleNotFoundError | AttributeError | None):
            raise  # the module was found, and has a bug
        raise UserError(f"{key}._target_={name} cannot be imported: {_why_not_found(str(name), error)}") from None
    finally:
        hydras_logger.disabled = was_disabled


def _why_not_found(name: str, error: Exception) -> str:
    module, _, last = name.rpartition(".")
    cause = error.__cause__ or error
    if module in sys.modules and getattr(cause, "name", None) in (name, last):
        known = [each for each in vars(sys.modules[module]) if not each.startswith("_")]
        return f"{module} has no {last}. {suggest(last, known)}"
    mend = "Check its spelling, and that its module is installed, in the current folder or beside the --config-dir."
    return f"{cause}. {mend}"


def derives_from(target: object, classes: type | tuple[type, ...]) -> bool:
    return isinstance(target, type) and issubclass(target, classes)


def named_parameters(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Its parameters, without *args and **kwargs."""
    parameters = inspect.signature(target).parameters.values()
    return {each.name: each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)}


def takes_any_keyword(target: Callable[..., Any]) -> bool:
    return any(each.kind == each.VAR_KEYWORD for each in inspect.signature(target).parameters.values())


def arguments(
    key: str, target: Callable[..., Any], node: Config, supplied: Collection[str] = (), also_known: Collection[str] = ()
) -> Config:
    """The node's keys as checked arguments for `target`. `supplied` names those that arrive at run time."""
    parameters = named_parameters(target)
    found = {}
    for name, value in node.items():
        if name.startswith("_") or (name in supplied and value in UNSET):
            continue
        if name not in parameters and not takes_any_keyword(target):
            hint = suggest(name, [*parameters, *also_known])
            raise UserError(f"{key}.{name} is not a setting of {target.__name__}. {hint}")
        if value == "???":
            raise UserError(f"{key}.{name} needs a value. Add {key}.{name}=...")
        require_unmasked({f"{key}.{name}": value})
        found[name] = _checked_argument(f"{key}.{name}", value, parameters.get(name))

    missing = [name for name in _missing(target, node) if name not in supplied]
    if missing and not _stays_partial(key, target, node):
        raise UserError(f"{key}.{missing[0]} needs a value. Add {key}.{missing[0]}=...")
    return found


def require_unmasked(config: Config) -> None:
    """A stored run's mask must never stand in for the value."""
    for key, value in flatten(config).items():
        if MASK in str(value):
            raise UserError(f"{key} is a secret, so the run did not store it. Give it again: {key}=...")


def _checked_argument(key: str, value: Any, parameter: inspect.Parameter | None) -> Any:
    if any(targets_in(value)):
        return value  # it is not built yet
    if key in TORCH_RANGES:
        return checked(key, value, TORCH_RANGES[key])
    if parameter is None or parameter.annotation is parameter.empty or isinstance(parameter.annotation, str):
        return value
    try:
        return checked(key, value, parameter.annotation)
    except PydanticUserError:  # a type that pydantic cannot check
        return value
    except UserError:
        if _is_binding(parameter.annotation, value):
            raise
        return value


def _is_binding(annotation: Any, value: Any) -> bool:
    """Annotations are often loose, as in `padding: int` for "same". So a value that does not fit is refused only if
    the annotation spells out a range or choices, or if it is text in place of a bool, a float or a list."""
    parts = list(_parts_of(annotation))
    if Annotated in parts or Literal in parts:
        return True
    return isinstance(value, str) and any(kind in parts for kind in (bool, float, list))


def _parts_of(annotation: Any) -> Iterator[Any]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _parts_of(argument)


def checked(key: str, value: Any, kind: Any) -> Any:
    """`value`, with its numbers and bools as the type `kind` has them, or an error that names `key`."""
    if repr(kind) not in ADAPTERS:
        ADAPTERS[repr(kind)] = TypeAdapter(kind, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        converted = ADAPTERS[repr(kind)].validate_python(value)
    except ValidationError as error:
        raise UserError(f"{key}={value} is not allowed: it {_reason(error, value, kind)}.") from None
    if isinstance(converted, list | tuple):
        return list(converted)
    return converted if isinstance(converted, bool | int | float | str) else value


def _reason(error: ValidationError, value: Any, kind: Any) -> str:
    reasons = []
    for problem in error.errors():
        reason = re.sub(r"^\w+ (?=should)", "", problem["msg"])  # "Input should be ..."
        if problem["type"] != "is_instance_of" and reason not in reasons:
            reasons.append(reason)
    if reasons:
        return ", or ".join(reasons)
    if get_origin(kind) is Sequence:
        return f"should be a list, such as [{value}]"
    return "has the wrong type"
