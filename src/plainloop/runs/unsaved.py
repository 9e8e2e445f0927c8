"""Find what a loop trains or changes without having given it to `run.add`. A resumed run would lose it."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from plainloop.base.nested import leaves
from plainloop.runs.state import State, Stateful


def saved_things(state: State) -> list[Stateful]:
    return [state.model, state.criterion, state.optimizer, state.scheduler, state.device.scaler, *state.added.values()]


def parts_of(thing: object) -> list[Stateful]:
    """What a wrapper holds, at any depth: the optimizer inside another, or the schedulers of a sequence."""
    found: list[Stateful] = []
    waiting = [thing]
    while waiting:
        for part in _attributes(waiting.pop()):
            if is_stateful(part) and not any(part is known for known in found):
                found.append(part)
                waiting.append(part)
    return found


def _attributes(thing: object) -> list[Any]:
    """Its attributes, and the items of those that are lists."""
    values = []
    for value in getattr(thing, "__dict__", {}).values():
        values += value if isinstance(value, list) else [value]
    return values


def is_stateful(value: object) -> bool:
    return hasattr(type(value), "state_dict")


def saved_addresses(state: State) -> set[int]:
    """Where in memory the tensors lie that a checkpoint holds."""
    return {_address(leaf) for thing in saved_things(state) for leaf in leaves(thing.state_dict()) if _has_data(leaf)}


def is_saved(tensor: Tensor, addresses: set[int]) -> bool:
    return not _has_data(tensor) or _address(tensor) in addresses


class UnsavedWatch:
    """Remembers the state of the loop's variables that no checkpoint holds, to see whether training changes it."""

    def __init__(self, state: State, loop_variables: Mapping[str, Any]) -> None:
        self.state = state
        saved = saved_things(state)
        inside_saved = [part for thing in saved for part in parts_of(thing)]
        known = {id(thing) for thing in saved + inside_saved}
        self.watched = {name: value for name, value in loop_variables.items() if is_stateful(value)}
        self.watched = {name: value for name, value in self.watched.items() if id(value) not in known}
        for part in inside_saved:  # a wrapper's state_dict may leave out the optimizer inside it
            if isinstance(part, Optimizer):
                self.watched[f"the {type(part).__name__} inside another optimizer or scheduler"] = part
        self.before = self._summaries()

        addresses = saved_addresses(state)
        held = [value.state_dict() if is_stateful(value) else value for value in loop_variables.values()]
        self.holds_tensors = not all(is_saved(leaf, addresses) for leaf in leaves(held) if isinstance(leaf, Tensor))

    def changed(self) -> list[str]:
        return [name for name, summary in self._summaries().items() if summary != self.before[name]]

    def _summaries(self) -> dict[str, list[str]]:
        addresses = saved_addresses(self.state)
        return {name: _summary(thing, addresses) for name, thing in self.watched.items()}


def _summary(thing: Stateful, addresses: set[int]) -> list[str]:
    summary = []
    for leaf in leaves(thing.state_dict()):
        if isinstance(leaf, Tensor):
            if not is_saved(leaf, addresses):
                summary.append(repr(leaf.detach().float().abs().sum().item()))
        elif not isinstance(thing, Optimizer):  # an inner optimizer shares its rates with the outer one
            summary.append(repr(leaf))
    return summary


def _has_data(leaf: object) -> bool:
    if not isinstance(leaf, Tensor) or nn.parameter.is_lazy(leaf):
        return False
    return leaf.numel() > 0 and not leaf.is_sparse and not leaf.is_quantized


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
