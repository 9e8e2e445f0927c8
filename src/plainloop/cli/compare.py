"""`plainloop compare`"""

from pathlib import Path

from plainloop.base.errors import UserError
from plainloop.cli.arguments import require, take_config_dir
from plainloop.reports.compare import compare


def main(arguments: list[str]) -> None:
    typed = require(arguments, "runs", "FOLDER")
    config_dir = take_config_dir(arguments)
    if arguments:
        raise UserError(f"compare does not take {arguments[0]}. For several folders, write runs=A,B.")

    if Path(typed).exists():  # a folder's own name may hold a comma
        names = [typed]
    else:
        names = typed.strip("[]").split(",")
    folders = [Path(name).expanduser() for name in names]
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Give one that holds runs, such as runs=outputs.")
    compare(folders, folders[0].absolute(), config_dirs=[Path(config_dir)] if config_dir else [])
