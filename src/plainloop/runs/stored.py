"""Open a stored run's config without trusting it: it may be someone else's."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override

from plainloop.base.errors import UserError, suggest
from plainloop.base.redact import MASK
from plainloop.config.added_keys import with_added_keys
from plainloop.config.defaults import CONF, Config, default_choices, default_config, flatten
from plainloop.config.instantiate import require_unmasked, targets_in
from plainloop.config.job import Job, absolute_paths
from plainloop.config.own_folder import with_folder
from plainloop.config.secrets import known_secrets
from plainloop.runs import files
from plainloop.runs.folder import refusal
from plainloop.runs.parents import JOB


def stored_config(folder: Path, overrides: Sequence[str] = (), config_dir: str | None = None) -> Config:
    """The run's config with `overrides` applied. Every `_target_` in it is one that this user has named."""
    config = with_folder(files.read_config(folder), folder)
    config.update(trust=[], accept_code_change=False, resume=None)  # these count only when they are typed
    if "${" in str(config):
        raise UserError(f"{folder}/config.yaml holds a ${{...}}, which a stored config never does. It is not opened.")
    root = config["data"].get("root")
    if root and not Path(root).is_dir():  # the run came from another machine
        config["data"]["root"] = os.environ.get("PLAINLOOP_DATA")

    parsed = OverridesParser.create().parse_overrides(list(overrides))
    config_dirs = [Path(config_dir)] if config_dir else []
    trusted = _trusted_targets([CONF, *config_dirs], parsed)
    job = JOB.get()
    if job:  # it opens this run as a teacher or a backbone, so what it trusts counts too
        typed = job.config["trust"]
        trusted += typed if isinstance(typed, list) else [typed]
        trusted += [*targets_in(job.config), *_trusted_targets(job.config_dirs, overrides=[])]
    choices = stored_choices(folder)
    config = with_added_keys(config, default_config(choices, config_dirs), trusted)
    for override in parsed:
        _apply(override, config, choices, folder)

    for target in targets_in(config):
        if target not in trusted:
            raise UserError(
                f"{folder} would import {target}, which none of your configs names. If it is yours, add "
                f"--config-dir with the folder of its YAML file, or trust={target} (plainloop.load takes them as "
                "config_dir and overrides)"
            )
    absolute_paths(config, Path.cwd())
    return config


class ComparableConfigs:
    """Reads runs' configs with the keys that were added since they were stored. Nothing that they name is imported."""

    def __init__(self, config_dirs: Sequence[Path]) -> None:
        self.config_dirs = config_dirs
        self.defaults: dict[str, Config] = {}  # for each set of choices, since reading them takes a dozen files

    def read(self, folder: Path) -> Config:
        choices = files.read_result(folder).get("choices", {})
        key = repr(choices)
        if key not in self.defaults:
            self.defaults[key] = default_config(choices, self.config_dirs)
        return with_added_keys(files.read_config(folder), self.defaults[key])


def stored_choices(folder: Path) -> dict[str, str]:
    """A group that has been added since the run was stored counts as its default option."""
    return default_choices() | files.read_result(folder).get("choices", {})


def resumed_job(folder: Path, overrides: Sequence[str], config_dir: str | None) -> Job:
    config = stored_config(folder, overrides, config_dir)
    require_unmasked(config)
    stored = flatten(files.read_config(folder))
    given_again = [str(value) for key, value in flatten(config).items() if MASK in str(stored.get(key))]
    return Job(
        config=config,
        folder=folder.absolute(),
        choices=stored_choices(folder),
        overrides=list(overrides),
        config_dirs=[Path(config_dir).absolute()] if config_dir else [],
        secrets=known_secrets(config) + given_again,
    )


def _trusted_targets(config_dirs: list[Path], overrides: list[Override]) -> list[Any]:
    trusted: list[Any] = []
    for config_dir in config_dirs:
        for path in config_dir.rglob("*.yaml"):
            is_in_run_folder = any((parent / "result.json").exists() for parent in path.parents[:2])
            if not is_in_run_folder:  # or a run would vouch for itself
                trusted += targets_in(files.read_yaml(path))
    for override in overrides:
        value = override.value()
        if override.key_or_group == "trust" or override.key_or_group.endswith("_target_"):
            trusted += value if isinstance(value, list) else [value]
        else:
            trusted += targets_in(value)
    return trusted


def _apply(override: Override, config: Config, choices: dict[str, str], folder: Path) -> None:
    key = override.key_or_group
    value = override.value()
    if override.is_sweep_override():
        raise UserError(f"{override.input_line} lists several values, but a stored run takes one.")
    if key in choices or (CONF / key).is_dir():
        if value != choices.get(key):
            raise refusal(folder, f"a different config:\n  {key}: {choices.get(key)} -> {value}")
        return
    if key.startswith(("hydra.job.", "hydra.callbacks")):
        raise UserError(f"Only a whole command applies {key}. Repeat the run's first one, with hydra.run.dir={folder}")
    if key.startswith("hydra"):
        return

    *parents, last = key.split(".")
    node: Any = config
    for name in parents:
        node = node.get(name) if isinstance(node, dict) else None
    may_add = override.is_add() or override.is_force_add()
    if not isinstance(node, dict) or (last not in node and not may_add):
        raise UserError(f"The run's config has no key {key}. {suggest(key, flatten(config))}")
    node[last] = value
