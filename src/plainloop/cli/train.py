"""`plainloop train`: let Hydra compose the config, then train."""

import sys
from contextlib import suppress
from pathlib import Path

import hydra.version
import yaml

# This is what @hydra.main calls once it has parsed sys.argv. Hydra 1.3's own parser cannot be built on Python 3.14,
# and takes no flag between two overrides, so flags.py parses instead. pyproject.toml keeps Hydra below 1.4.
from hydra._internal.utils import _run_hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.environment import environment
from plainloop.base.errors import Interrupted, UserError
from plainloop.base.imported import PACKAGE
from plainloop.base.imports import importable_beside, quick_imports
from plainloop.cli import completion
from plainloop.cli.arguments import quoted, take, take_config_dir
from plainloop.cli.flags import hydra_parser
from plainloop.cli.usage import explained, help_text
from plainloop.config.defaults import CONF
from plainloop.config.job import Job, register_resolvers
from plainloop.config.runtime import hydra_runtime


def main(arguments: list[str]) -> None:
    if "-h" in arguments or "--help" in arguments:
        print(help_text(take_config_dir(arguments)), end="")
        return
    if "-sc" in arguments or "--shell-completion" in arguments:
        print(completion.answer(arguments))
        return
    train_from(arguments, command=tuple(sys.argv))


def train_from(arguments: list[str], command: tuple[str, ...]) -> Path | None:
    """Returns the run's folder, if this was one run. `command` is only recorded."""
    arguments = [quoted(argument) for argument in arguments]
    resume = take(arguments, "resume")
    if resume is None or resume == "null":
        return compose_and_train(arguments, command)
    folder = Path(resume).expanduser()
    continue_run(folder, arguments, command)
    return folder


def compose_and_train(arguments: list[str], command: tuple[str, ...]) -> Path | None:
    parser = hydra_parser()
    flags = parser.parse_intermixed_args(arguments)
    if flags.config_path:
        flags.config_path = str(found_config_path(flags.config_path))
    task = Task(command)
    register_resolvers()
    hydra.version.setbase("1.3")
    try:
        # With HYDRA_FULL_ERROR, Hydra raises its errors, and they are shortened here.
        with environment(HYDRA_FULL_ERROR="1"), importable_beside(flags.config_path):
            _run_hydra(flags, parser, task.run, config_path=str(CONF), config_name="config")
    except OverrideParseException:
        raise  # any command can meet one, so short_errors() words it
    except (CompactHydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        if error in task.errors:
            raise
        raise UserError(explained(error, flags.overrides)) from None
    if task.errors:
        raise task.errors[0]
    return task.folder


def found_config_path(typed: str) -> Path:
    """From the current folder or, as in any Hydra app, from that of src/train.py."""
    for start in (Path.cwd(), PACKAGE.parent):
        folder = start / Path(typed).expanduser()
        if folder.is_dir():
            return folder.resolve()
    raise UserError(f"--config-path {typed} is not a folder. Give one that holds a copy of conf/.")


class Task:
    """What Hydra calls for a single run, and for each job of one of Hydra's own sweepers."""

    def __init__(self, command: tuple[str, ...]) -> None:
        self.command = command
        self.folder: Path | None = None
        self.errors: list[Exception] = []

    def run(self, cfg: DictConfig) -> float | None:
        settings = HydraConfig.get()
        folder = Path(settings.runtime.output_dir)
        try:
            job = Job.from_hydra(cfg, folder)
            job.command = self.command
            self.folder = job.folder
            return train_in_sweep(job) if settings.mode == RunMode.MULTIRUN else train_job(job)
        except Exception as error:
            self.errors.append(error)
            with suppress(OSError):
                folder.rmdir()  # if it is still as empty as Hydra made it
            if settings.mode == RunMode.MULTIRUN or settings.callbacks:
                raise
            return None  # nothing in Hydra would use the error, except to print every override, secrets too


def train_in_sweep(job: Job) -> float | None:
    """Hydra's sweepers go on after a job's error, and show only the first, at their end."""
    from plainloop.runs.folder import explain, record_failure

    try:
        return train_job(job)
    except Interrupted:
        raise KeyboardInterrupt from None
    except Exception as error:
        record_failure(job, error)
        print(f"{job.folder.name} failed: {explain(error, job.secrets).line}", file=sys.stderr)
        raise


def continue_run(folder: Path, arguments: list[str], command: tuple[str, ...]) -> None:
    from plainloop.runs.stored import resumed_job

    config_dir = take_config_dir(arguments)
    flags = [argument for argument in arguments if argument.startswith("-")]
    if flags:
        raise UserError(f"resume= does not go with {flags[0]}. To continue a sweep, repeat its command with its name.")
    with hydra_runtime(folder):
        job = resumed_job(folder, arguments, config_dir)
        job.command = command
        train_job(job)


def train_job(job: Job) -> float | None:
    with quick_imports():  # torch is imported only now that the command line is known to be good
        from plainloop.runs.code import require_current_code
        from plainloop.runs.finished import monitored_value
        from plainloop.training.train import train
    require_current_code(job.config)
    return monitored_value(train(job))
