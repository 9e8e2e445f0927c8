"""Open a stored run's config without trusting it: it may be someone else's."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from plainloop.base.errors import UserError, suggest
from plainloop.base.redact import MASK
from plainloop.config.job import CONF, Job, absolute_paths
from plainloop.runs import files
from plainloop.runs.folder import refusal
from plainloop.runs.identity import flatten, targets_in


def stored_config(folder: Path, overrides: Sequence[str] = (), config_dir: str | None = None) -> dict[str, Any]:
    """The run's config with `overrides` applied. Every `_target_` in it is one that this user has named."""
    config: dict[str, Any] = files.read_config(folder) | {"trust": [], "accept_code_change": False, "resume": None}
    if "${" in str(config):
        raise UserError(f"{folder}/config.yaml holds a ${{...}}, which a stored config never does. It is not opened.")
    if not Path(config["data"].get("root") or "/").is_dir():  # the run came from another machine
        config["data"]["root"] = os.environ.get("PLAINLOOP_DATA")
    trusted = _named_in(CONF) + (_named_in(Path(config_dir)) if config_dir else [])
    choices = files.read_result(folder)["choices"]
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key, value = override.key_or_group, override.value()
        if override.is_sweep_override():
            raise UserError(f"{override.input_line} lists several values, but a stored run takes one.")
        if key in choices or (CONF / key).is_dir():
            if value != choices.get(key):
                raise refusal(folder, f"a different config:\n  {key}: {choices.get(key)} -> {value}")
        elif not key.startswith("hydra"):
            _set(config, key, value, override.is_add() or override.is_force_add())
            trusted += [value] if key.endswith("_target_") else targets_in(value)
    trusted += config["trust"] if isinstance(config["trust"], list) else [config["trust"]]
    for target in targets_in(config):
        if target not in trusted:
            raise UserError(
                f"{folder} would import {target}, which none of your configs names. If it is yours, add "
                f"--config-dir with the folder of its YAML file, or trust={target}"
            )
    absolute_paths(config, Path.cwd())
    return config


def resumed_job(folder: Path, overrides: Sequence[str], config_dir: str | None) -> Job:
    config = stored_config(folder, overrides, config_dir)
    for key, value in flatten(config).items():
        if MASK in str(value):
            raise UserError(f"{key} is a secret, so the run did not store it. Give it again: {key}=...")
    own = [Path(config_dir).absolute()] if config_dir else []
    return Job(config, folder.absolute(), files.read_result(folder)["choices"], list(overrides), config_dirs=own)


def _named_in(folder: Path) -> list[Any]:
    """Run folders below `folder` do not count: they would vouch for themselves."""
    paths = [p for p in folder.rglob("*.yaml") if not any((up / "result.json").exists() for up in p.parents[:2])]
    return [target for path in paths for target in targets_in(files.read_yaml(path))]


def _set(config: dict[str, Any], key: str, value: Any, may_add: bool) -> None:
    *parents, last = key.split(".")
    node: Any = config
    for name in parents:
        node = node.get(name) if isinstance(node, dict) else None
    if not isinstance(node, dict) or not (last in node or may_add):
        raise UserError(f"The run's config has no key {key}. {suggest(key, flatten(config))}")
    node[last] = value
