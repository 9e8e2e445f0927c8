"""`plainloop <command>`. Nothing here imports torch, so help and typing mistakes are answered at once."""

import os
import sys

from hydra.errors import OverrideParseException

from plainloop.base.errors import Diverged, Interrupted, UserError, disk_errors, suggest
from plainloop.base.imports import import_quickly

USAGE = """\
plainloop train [-m] OVERRIDES                        train, or sweep with -m; see plainloop train --help
plainloop train resume=RUN                            continue a run
plainloop evaluate run=RUN [input=PATH]               score the test split, or other labelled data
plainloop predict run=RUN input=PATH output=FILE.csv  a row per input
plainloop export run=RUN [onnx=true]                  write a torch.export program, and ONNX
plainloop compare runs=DIR[,DIR]                      rank the runs below DIR
plainloop search search=NAME [OVERRIDES]              tune with Optuna, over conf/search/NAME.yaml

A run that uses your own YAML files needs --config-dir DIR wherever it is opened.
"""
COMMANDS = {"train": "cli.train", "evaluate": "use.evaluate", "predict": "use.predict", "export": "use.export"}
COMMANDS |= {"compare": "reports.compare", "search": "sweeps.search"}


def main(argv: list[str] | None = None) -> None:
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help") or (command != "train" and {"-h", "--help"} & set(arguments)):
        return print(USAGE, end="")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())  # so that a _target_ finds your modules, as it does under `python -m`
    try:
        if command not in COMMANDS:
            raise UserError(f"There is no command {command}. {suggest(command, COMMANDS)}")
        with disk_errors():
            import_quickly(f"plainloop.{COMMANDS[command]}").main(arguments)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(Interrupted.exit_code)
    except OverrideParseException as error:
        mend = """Leave out spaces, or quote the value: 'model.hidden=[64, 32]', 'name="a, b"'."""
        print(f"Error: {error.override} cannot be read as KEY=VALUE. {mend}", file=sys.stderr)
        sys.exit(UserError.exit_code)
    except UserError as error:
        if os.environ.get("RANK", "0") == "0" or not isinstance(error, Interrupted | Diverged):  # all ranks raise those
            print(error if isinstance(error, Interrupted) else f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
