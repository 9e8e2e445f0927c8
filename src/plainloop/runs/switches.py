"""What a loop can set on a module that no state_dict holds: what is frozen, each layer's mode, a dropout's p."""

from typing import Any

from torch import nn

Switches = dict[str, dict[str, Any]]  # by the path of a layer or parameter, its attributes


def read_switches(modules: dict[str, nn.Module]) -> Switches:
    switches: Switches = {}
    for name, module in modules.items():
        for path, layer in module.named_modules(prefix=name):
            switches[path] = {key: value for key, value in vars(layer).items() if isinstance(value, int | float | str)}
        for path, parameter in module.named_parameters(prefix=name):
            switches[path] = {"requires_grad": parameter.requires_grad}
    return switches


def changed_switches(before: Switches, now: Switches) -> Switches:
    """A whole number that stays one is taken to be a count of calls, which each process keeps for itself."""
    changed: Switches = {}
    for path, values in now.items():
        for key, value in values.items():
            old = before.get(path, {}).get(key)
            is_count = type(value) is int and not isinstance(old, float)
            if value != old and not is_count:
                changed.setdefault(path, {})[key] = value
    return changed


def set_switches(modules: dict[str, nn.Module], switches: Switches) -> None:
    for name, module in modules.items():
        for path, owner in [*module.named_modules(prefix=name), *module.named_parameters(prefix=name)]:
            for key, value in switches.get(path, {}).items():
                if getattr(owner, key, None) != value:
                    setattr(owner, key, value)
