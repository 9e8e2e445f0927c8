"""`plainloop search`"""

from plainloop.base.errors import UserError
from plainloop.cli import train
from plainloop.config.defaults import CONF


def main(arguments: list[str]) -> None:
    if not any(argument.startswith(("search=", "+search=")) for argument in arguments):
        names = ", ".join(path.stem for path in CONF.glob("search/*.yaml"))
        raise UserError(f"This command needs search=NAME, a file in conf/search/: {names}.")
    train.main(["--multirun", "hydra.sweeper.kind=search", *arguments])
