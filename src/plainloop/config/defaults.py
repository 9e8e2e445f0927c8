"""What a config holds when nothing is overridden, read straight from the YAML files."""

import copy
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.errors import UserError
from plainloop.config.instantiate import Config, is_node, named_parameters, takes_any_keyword, target_of

PACKAGE = Path(__file__).resolve().parents[1]
CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"  # a wheel, or a checkout
NO_VALUE = object()


def base_config() -> Config:
    """conf/config.yaml"""
    return _parse((CONF / "config.yaml").read_text(encoding="utf-8"))


def default_choices() -> dict[str, str]:
    """The option that each group has unless another is chosen."""
    choices: dict[str, str] = {}
    for entry in base_config()["defaults"]:
        if isinstance(entry, dict):
            choices |= {group: option for group, option in entry.items() if option and "hydra/" not in group}
    return choices


def default_config(choices: dict[str, str], config_dirs: Sequence[Path] = ()) -> Config:
    """config.yaml and the chosen option of each group, without any experiment. `${...}` is left as it is."""
    config = {key: value for key, value in base_config().items() if key not in ("defaults", "hydra")}
    for group, default_option in default_choices().items():
        option = _option(group, choices.get(group, default_option), [CONF, *config_dirs])
        config[group] = config.get(group, {}) | option
    return config


def _option(group: str, name: str, folders: list[Path]) -> Config:
    paths = [folder / group / f"{name}.yaml" for folder in folders]
    paths = [path for path in paths if path.is_file()]
    if not paths:
        return {}  # a user's own option, whose folder was not given
    text = paths[0].read_text(encoding="utf-8")
    content = _parse(text)
    if "@package _global_" in text:
        return content.get(group) or {}

    inherited: Config = {}
    for parent in content.get("defaults", []):
        if isinstance(parent, str) and parent != "_self_":
            inherited |= _option(group, parent, folders)
    return inherited | {key: value for key, value in content.items() if key != "defaults"}


@cache
def _parse(text: str) -> Any:
    return OmegaConf.to_container(OmegaConf.create(text))  # unlike PyYAML, it reads 1e-5 as a number


def flatten(config: Config, prefix: str = "") -> Config:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: Config = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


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
