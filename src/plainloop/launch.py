"""`plainloop train`: let Hydra compose the config, then train."""

import argparse
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from plainloop.arguments import quoted, take, take_config_dir
from plainloop.errors import UserError, suggest
from plainloop.imports import import_quickly
from plainloop.job import CONF, Job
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


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        return print(_help(take_config_dir(arguments)), end="")
    arguments = [quoted(argument) for argument in arguments]
    if (resume := take(arguments, "resume")) not in (None, "null"):
        return _resume(Path(resume).expanduser(), arguments)
    errors: list[Exception] = []

    def task(cfg: DictConfig) -> None:
        folder = Path(HydraConfig.get().runtime.output_dir)
        try:
            _train(Job.from_hydra(cfg, folder))
        except Exception as error:
            errors.append(error)  # raised below, without Hydra's lines around it
            with suppress(OSError):
                folder.rmdir()  # if it is still as empty as Hydra made it

    parser = argparse.ArgumentParser
    with (
        patch.object(parser, "parse_args", parser.parse_intermixed_args),  # so that -m may stand anywhere
        patch.object(sys, "argv", [sys.argv[0], *arguments]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),  # Hydra's own errors come here, to be shortened
        patch.object(parser, "_check_help", lambda *_: None, create=True),  # Hydra 1.3 on Python 3.14
    ):
        try:
            hydra.main(str(CONF), "config", version_base="1.3")(task)()
        except OverrideParseException:
            raise  # every command can meet one, so cli.py words it
        except (CompactHydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise UserError(explained(error)) from None
    if errors:
        raise errors[0]


def _help(config_dir: str | None) -> str:
    """Hydra's own help takes half a second to list the groups."""
    options: dict[str, list[str]] = {}
    for path in [*sorted(CONF.glob("*/*.yaml")), *sorted(Path(config_dir or CONF).glob("*/*.yaml"))]:
        options.setdefault(path.parent.name, []).append(path.stem)
    return HELP.format("\n".join(f"  {group}: {', '.join(dict.fromkeys(names))}" for group, names in options.items()))


def _train(job: Job) -> None:
    import_quickly("plainloop.train").train(job)


def _resume(folder: Path, arguments: list[str]) -> None:
    from plainloop.runs.stored import resumed_job

    config_dir = take_config_dir(arguments)
    if flags := [argument for argument in arguments if argument.startswith("-")]:
        raise UserError(f"resume= does not go with {flags[0]}. To continue a sweep, repeat its command with its name.")
    _train(resumed_job(folder, arguments, config_dir))


def explained(error: Exception) -> str:
    """Hydra's message, shortened, with the nearest valid name."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, option = error.missing_cfg_file.rpartition("/")
        return f"{group}={option} does not exist. Choose from: {', '.join(error.options)}."
    if typed := re.match(r"Could not override '([\w./]+)'", str(error)):
        group, _, _ = typed[1].partition(".")
        keys = {path.name for path in CONF.iterdir() if path.is_dir()}
        for path in [CONF / "config.yaml", *CONF.glob(f"{group}/*.yaml")]:
            keys |= flatten(yaml.safe_load(path.read_bytes()) or {}, "" if path.parent == CONF else f"{group}.").keys()
        if typed[1] in keys:
            return f"{typed[1]} is not a key of the chosen {group}. List its keys with --cfg job."
        hint = suggest(typed[1], sorted(key for key in keys if not key.startswith("hydra")))
        return f"There is no key {typed[1]}. {hint} To add a new key, write +{typed[1]}=..."
    return str(error).partition("\nConfig search path")[0].strip()
