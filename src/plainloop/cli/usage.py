"""What `plainloop train` says to --help, and to a command line that Hydra refuses."""

from pathlib import Path

import yaml
from hydra.errors import MissingConfigException
from omegaconf.errors import ConfigAttributeError, ConfigKeyError

from plainloop.base.errors import suggest
from plainloop.config.defaults import CONF, base_config, flatten

HELP = """\
Train a model: python -m src.train [-m] OVERRIDES, or plainloop train [-m] OVERRIDES

Groups (choose with group=option):

{}

Examples:

  python -m src.train model=mlp optimizer=sgd
  python -m src.train model=cnn data=mnist optimizer=adam trainer.epochs=3
  python -m src.train experiment=mnist_mlp
  python -m src.train -m optimizer=sgd,adam optimizer.lr=0.001,0.01 seed=0,1,2
  python -m src.train resume=outputs/RUN

Show every key and its value:  python -m src.train model=cnn --cfg job
Add your own options:          python -m src.train --config-dir DIR
Complete with the tab key:     eval "$(plainloop -sc install=bash)"
Hydra's other flags:           python -m src.train --hydra-help
The other commands:            plainloop --help
"""


def help_text(config_dir: str | None) -> str:
    lines = [f"  {group}: {', '.join(names)}" for group, names in options_by_group(config_dir).items()]
    return HELP.format("\n".join(lines))


def options_by_group(config_dir: str | None) -> dict[str, list[str]]:
    """Hydra takes half a second to list them."""
    paths = sorted(CONF.glob("*/*.yaml"))
    if config_dir:
        paths += sorted(Path(config_dir).glob("*/*.yaml"))

    options: dict[str, list[str]] = {}
    for path in paths:
        names = options.setdefault(path.parent.name, [])
        if path.stem not in names:
            names.append(path.stem)
    return options


def explained(error: Exception, overrides: list[str]) -> str:
    """Hydra's message, shortened, with the nearest valid name."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} does not exist. Choose from: {', '.join(error.options)}."
    if isinstance(error.__cause__, ConfigAttributeError | ConfigKeyError):
        missing = error.__cause__.full_key  # the first part of the typed key that does not exist
        for override in overrides:
            if override.startswith((f"{missing}=", f"{missing}.")):
                return unknown_key(override.partition("=")[0])
    return str(error).partition("\nConfig search path")[0].strip()


def unknown_key(typed: str) -> str:
    owners = options_by_key()
    if owners.get(typed):
        group = typed.partition(".")[0]
        return f"{typed} is not a key of the chosen {group}. It goes with {' or '.join(owners[typed])}."

    last_word = typed.rpartition(".")[2]
    same_ending = [key for key in owners if key.endswith(f".{last_word}")]
    if same_ending:
        hint = f"Did you mean {' or '.join(same_ending)}?"
    else:
        hint = suggest(typed, sorted(owners))
    return f"There is no key {typed}. {hint} To add a new key, write +{typed}=..."


def options_by_key() -> dict[str, list[str]]:
    """Every group and key in conf/, with the options that bring it. A key of config.yaml needs none."""
    owners: dict[str, list[str]] = {path.name: [] for path in CONF.iterdir() if path.is_dir()}
    for key in flatten(base_config()):
        if not key.startswith(("hydra", "defaults")):
            owners[key] = []
    for path in sorted(CONF.glob("*/*.yaml")):
        group = path.parent.name
        if group in ("experiment", "debug", "search"):
            continue
        text = path.read_text(encoding="utf-8")
        content = yaml.safe_load(text) or {}
        if "@package _global_" in text:
            content = content.get(group) or {}
        for key in flatten(content, prefix=f"{group}."):
            owners.setdefault(key, []).append(f"{group}={path.stem}")
    return owners
