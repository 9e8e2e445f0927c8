"""What `plainloop train` says to --help, and to a command line that Hydra refuses."""

import argparse
import re
from pathlib import Path

import yaml
from hydra.errors import MissingConfigException

from plainloop.base.errors import UserError, suggest
from plainloop.config.job import CONF, base_config
from plainloop.runs.identity import flatten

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
Hydra's other flags:           python -m src.train --hydra-help
The other commands:            plainloop --help
"""


def help_text(config_dir: str | None) -> str:
    """Hydra's own help takes half a second to list the groups."""
    options: dict[str, list[str]] = {}
    for path in [*sorted(CONF.glob("*/*.yaml")), *sorted(Path(config_dir or CONF).glob("*/*.yaml"))]:
        options.setdefault(path.parent.name, []).append(path.stem)
    return HELP.format("\n".join(f"  {group}: {', '.join(dict.fromkeys(names))}" for group, names in options.items()))


def explained(error: Exception) -> str:
    """Hydra's message, shortened, with the nearest valid name."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} does not exist. Choose from: {', '.join(error.options)}."
    if typed := re.match(r"Could not override '([\w./]+)'", str(error)):
        return _unknown_key(typed[1])
    return str(error).partition("\nConfig search path")[0].strip()


def _unknown_key(typed: str) -> str:
    owners: dict[str, list[str]] = {path.name: [] for path in CONF.iterdir() if path.is_dir()}
    owners |= {key: [] for key in flatten(base_config()) if not key.startswith(("hydra", "defaults"))}
    for path in sorted(CONF.glob("*/*.yaml")):
        if path.parent.name not in ("experiment", "debug", "search"):
            for key in flatten(yaml.safe_load(path.read_bytes()) or {}, f"{path.parent.name}."):
                owners.setdefault(key, []).append(f"{path.parent.name}={path.stem}")
    if owners.get(typed):
        group = typed.partition(".")[0]
        return f"{typed} is not a key of the chosen {group}. It goes with {' or '.join(owners[typed])}."
    same_end = [key for key in owners if key.endswith("." + typed.rpartition(".")[2])]
    hint = f"Did you mean {' or '.join(same_end)}?" if same_end else suggest(typed, sorted(owners))
    return f"There is no key {typed}. {hint} To add a new key, write +{typed}=..."


def refuse_flag(_: argparse.ArgumentParser, message: str) -> None:
    raise UserError(f"{message}. Settings are typed as KEY=VALUE, such as trainer.epochs=3. See --help.")
