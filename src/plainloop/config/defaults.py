"""What a config holds when nothing is overridden, read straight from the YAML files."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from plainloop.base.imported import PACKAGE

CONF = PACKAGE / "conf" if (PACKAGE / "conf").is_dir() else PACKAGE.parents[1] / "conf"  # a wheel, or a checkout
UNSET = (None, "???")
Config = dict[str, Any]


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
