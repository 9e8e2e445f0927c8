"""`plainloop train`: let Hydra compose the config, then train."""

import argparse
import os
import sys
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import hydra
import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.errors import UserError
from plainloop.base.imports import import_quickly
from plainloop.cli.arguments import quoted, take, take_config_dir
from plainloop.cli.usage import explained, help_text, refuse_flag
from plainloop.config.job import CONF, Job


def main(arguments: list[str]) -> None:
    if {"-h", "--help"} & set(arguments):
        return print(help_text(take_config_dir(arguments)), end="")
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
        patch.object(parser, "error", refuse_flag),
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


def _train(job: Job) -> None:
    import_quickly("plainloop.training.train").train(job)


def _resume(folder: Path, arguments: list[str]) -> None:
    from plainloop.runs.stored import resumed_job

    config_dir = take_config_dir(arguments)
    if flags := [argument for argument in arguments if argument.startswith("-")]:
        raise UserError(f"resume= does not go with {flags[0]}. To continue a sweep, repeat its command with its name.")
    _train(resumed_job(folder, arguments, config_dir))
