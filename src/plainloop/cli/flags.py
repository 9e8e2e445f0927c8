"""Hydra's flags, parsed so that they may stand anywhere on the command line."""

import argparse
from typing import NoReturn

import hydra

from plainloop.base.errors import UserError

INFO_TOPICS = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. Settings are typed as KEY=VALUE, such as trainer.epochs=3. See --help.")


def hydra_parser() -> Parser:
    parser = Parser(add_help=False)
    parser.add_argument("overrides", nargs="*", help="GROUP=OPTION or KEY=VALUE")
    parser.add_argument("--help", "-h", action="store_true", help="list the groups, with examples")
    parser.add_argument("--hydra-help", action="store_true", help="show this text")
    parser.add_argument("--version", action="version", version=f"Hydra {hydra.__version__}", help="Hydra's version")
    parser.add_argument("--run", "-r", action="store_true", help="train one run, which is the default")
    parser.add_argument("--multirun", "-m", action="store_true", help="train every combination of the listed values")
    parser.add_argument("--cfg", "-c", choices=["job", "hydra", "all"], help="print the config without training")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: fill in each ${...}")
    parser.add_argument("--package", "-p", help="with --cfg: print only this part")
    parser.add_argument("--info", "-i", nargs="?", const="all", choices=INFO_TOPICS, help="show how Hydra composes")
    parser.add_argument("--config-dir", "-cd", help="a folder with more options")
    parser.add_argument("--config-path", "-cp", help="a folder to use in place of conf/")
    parser.add_argument("--config-name", "-cn", help="a file to use in place of config.yaml")
    parser.add_argument("--shell-completion", "-sc", action="store_true", help="install or remove tab completion")
    return parser
