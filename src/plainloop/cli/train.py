"""`plainloop train`: let Hydra compose the config, then train."""

from contextlib import suppress
from pathlib import Path

import hydra.version
import yaml

# This is what @hydra.main calls once it has parsed sys.argv. Hydra 1.3's own parser cannot be built on Python 3.14,
# and takes no flag between two overrides, so flags.py parses instead. pyproject.toml keeps Hydra below 1.4.
from hydra._internal.utils import _run_hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import CompactHydraException, OverrideParseException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from plainloop.base.environment import environment
from plainloop.base.errors import UserError
from plainloop.base.imports import quick_imports
from plainloop.cli.arguments import quoted, take, take_config_dir
from plainloop.cli.flags import hydra_parser
from plainloop.cli.usage import explained, help_text
from plainloop.config.defaults import CONF
from plainloop.config.job import Job, register_resolvers


def main(arguments: list[str]) -> None:
    if "-h" in arguments or "--help" in arguments:
        print(help_text(take_config_dir(arguments)), end="")
        return
    arguments = [quoted(argument) for argument in arguments]
    resume = take(arguments, "resume")
    if resume is None or resume == "null":
        compose_and_train(arguments)
    else:
        continue_run(Path(resume).expanduser(), arguments)


def compose_and_train(arguments: list[str]) -> None:
    parser = hydra_parser()
    flags = parser.parse_intermixed_args(arguments)
    errors: list[Exception] = []

    def task(cfg: DictConfig) -> None:
        folder = Path(HydraConfig.get().runtime.output_dir)
        try:
            train_job(Job.from_hydra(cfg, folder))
        except Exception as error:
            errors.append(error)  # raised below, so that it is not taken for one of Hydra's
            with suppress(OSError):
                folder.rmdir()  # if it is still as empty as Hydra made it

    register_resolvers()
    hydra.version.setbase("1.3")
    try:
        with environment(HYDRA_FULL_ERROR="1"):  # Hydra then raises its errors, and they are shortened here
            _run_hydra(flags, parser, task, config_path=str(CONF), config_name="config")
    except OverrideParseException:
        raise  # any command can meet one, so main() words it
    except (CompactHydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(explained(error, flags.overrides)) from None
    if errors:
        raise errors[0]


def continue_run(folder: Path, arguments: list[str]) -> None:
    from plainloop.runs.stored import resumed_job

    config_dir = take_config_dir(arguments)
    flags = [argument for argument in arguments if argument.startswith("-")]
    if flags:
        raise UserError(f"resume= does not go with {flags[0]}. To continue a sweep, repeat its command with its name.")
    train_job(resumed_job(folder, arguments, config_dir))


def train_job(job: Job) -> None:
    with quick_imports():  # torch is imported only now that the command line is known to be good
        from plainloop.runs.code import require_current_code
        from plainloop.training.train import train
    require_current_code(job.config)
    train(job)
