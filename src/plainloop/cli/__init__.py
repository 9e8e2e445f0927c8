"""`plainloop <command>`. Nothing here imports torch, so help and typing mistakes are answered at once."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import NoReturn

from hydra.errors import OverrideParseException

from plainloop.base.errors import Diverged, Interrupted, UserError, disk_errors, suggest
from plainloop.base.imports import importable_beside, quick_imports
from plainloop.base.output import lasting_output
from plainloop.cli.arguments import take_config_dir

USAGE = """\
plainloop train [-m] OVERRIDES                        train, or sweep with -m; see plainloop train --help
plainloop train resume=RUN                            continue a run
plainloop evaluate run=RUN [input=PATH]               score the test split, or other labelled data
plainloop predict run=RUN input=PATH output=FILE.csv  a row per input
plainloop export run=RUN [onnx=true]                  write a torch.export program, and ONNX
plainloop compare runs=DIR[,DIR]                      rank the runs below DIR
    [test=all] [baseline=KEY=VALUE[,KEY=VALUE]] [columns=val/loss,parameters,seconds] [logger=wandb]
plainloop search search=NAME [OVERRIDES]              tune with Optuna, over conf/search/NAME.yaml

A run that uses your own YAML files needs --config-dir DIR wherever it is opened.
"""
COMMANDS = ("train", "evaluate", "predict", "export", "compare", "search")  # each has a file in this folder


@lasting_output()
def main(argv: list[str] | None = None) -> None:
    if argv is None:
        argv = sys.argv[1:]
    wants_help = not argv or "-h" in argv or "--help" in argv
    if wants_help and argv[:1] != ["train"]:  # train has a help of its own
        print(USAGE, end="")
        return
    if argv[0] in ("-sc", "--shell-completion"):
        argv = ["train", *argv]
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that a _target_ finds your modules, as it does under `python -m`

    try:
        run_command(argv[0], argv[1:])
    except KeyboardInterrupt:
        exit_with(Interrupted("Interrupted."))
    except UserError as error:
        exit_with(error)


def run_command(name: str, arguments: list[str]) -> None:
    if name not in COMMANDS:
        raise UserError(f"There is no command {name}. {suggest(name, COMMANDS)}")
    with quick_imports():
        command = import_module(f"plainloop.cli.{name}")
    with short_errors(), ExitStack() as stack:
        words = arguments.copy()
        while config_dir := take_config_dir(words):
            stack.enter_context(importable_beside(config_dir))
        command.main(arguments)


@contextmanager
def short_errors() -> Iterator[None]:
    """Any command can meet these."""
    try:
        with disk_errors():
            yield
    except OverrideParseException as error:
        mend = """Leave out spaces, or quote the value: "model.hidden=[64, 32]", "name='a, b'"."""
        raise UserError(f"{error.override} cannot be read as KEY=VALUE. {mend}") from None


def exit_with(error: UserError) -> NoReturn:
    raised_on_every_rank = isinstance(error, Interrupted | Diverged)
    if raised_on_every_rank and os.environ.get("RANK", "0") != "0":
        sys.exit(error.exit_code)
    if isinstance(error, Interrupted):
        print(error, file=sys.stderr)
    else:
        print(f"Error: {error}", file=sys.stderr)
    sys.exit(error.exit_code)
