"""A key that is added to the YAML files leaves earlier runs usable."""

import copy
from collections.abc import Collection
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.errors import UserError
from plainloop.config.defaults import Config, base_config
from plainloop.config.instantiate import is_node, named_parameters, takes_any_keyword, target_of

NO_VALUE = object()


def with_added_keys(stored: Config, defaults: Config, trusted: Collection[str] = ()) -> Config:
    """A stored config, with the keys that the YAML files have gained since it was written.

    Each gets the value that the run in effect had. If the `_target_` has a default for it, that is the value: adding
    `amsgrad: true` to adam.yaml must not pass off older runs as having used it. Otherwise it is the file's.
    Only a `_target_` that the defaults or `trusted` name is imported.
    """
    config = copy.deepcopy(stored)
    _keep_old_scheduler_interval(config)
    for name, default in defaults.items():
        if name not in config:
            config[name] = copy.deepcopy(default)
        node = config[name]
        if name == "metrics" or not isinstance(node, dict) or not isinstance(default, dict):
            continue  # a further metric is another run: the stored one has not computed it
        may_import = is_node(node) and node["_target_"] in (default.get("_target_"), *trusted)
        for key in default.keys() - node.keys():
            value = default[key]
            if may_import and key not in base_config().get(name, {}):
                value = _value_without_key(name, node, key, value)
            if "${" in str(value):
                value = _resolved(config, name, key, value)
            if value is not NO_VALUE and value != "???":
                node[key] = copy.deepcopy(value)
    return config


def _value_without_key(group: str, node: Config, key: str, default: Any) -> Any:
    try:
        target = target_of(group, node)
    except UserError:
        return NO_VALUE
    parameter = named_parameters(target).get(key)
    if parameter is None:
        return default if takes_any_keyword(target) else NO_VALUE
    if parameter.default is parameter.empty:
        return default
    if isinstance(parameter.default, list | tuple):
        return list(parameter.default)
    return parameter.default if isinstance(parameter.default, bool | int | float | str | None) else NO_VALUE


def _resolved(config: Config, group: str, key: str, value: Any) -> Any:
    if "${" in str(config):
        return NO_VALUE  # a stored config may be a stranger's, so nothing in it is ever resolved
    try:
        whole = OmegaConf.create(config | {group: config[group] | {key: value}})
        resolved: Any = OmegaConf.to_container(whole[group], resolve=True)
    except OmegaConfBaseException:
        return NO_VALUE
    return resolved[key]


def _keep_old_scheduler_interval(config: Config) -> None:
    """A run stored before there was a scheduler.interval moved these two once an epoch."""
    scheduler = config.get("scheduler", {})
    if "interval" not in scheduler and (scheduler.get("total_steps") or "base_lr" in scheduler):
        scheduler["interval"] = "epoch"
