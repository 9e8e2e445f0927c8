"""`plainloop compare`"""

import re
from pathlib import Path

from plainloop.base.errors import UserError, suggest
from plainloop.cli.arguments import require, take, take_config_dir
from plainloop.config.defaults import default_config
from plainloop.reports.columns import Request
from plainloop.reports.compare import Comparison, compare

OPTIONS = ("runs", "test", "baseline", "columns", "logger")
COMMA_BEFORE_A_KEY = re.compile(r",\s*(?=[\w.@/()]+=)")  # not the one in model.hidden=[64,32]


def main(arguments: list[str]) -> None:
    folders = folders_in(require(arguments, "runs", "FOLDER"))
    config_dir = take_config_dir(arguments)
    logger = take(arguments, "logger") or "none"
    if logger not in ("none", "wandb"):
        raise UserError(f"compare takes logger=wandb or logger=none, not logger={logger}.")
    request = take_request(arguments)
    if arguments:
        key, equals, _ = arguments[0].partition("=")
        if not equals or key in OPTIONS:
            raise UserError(f"compare does not take {arguments[0]}. Join several values with commas, as in runs=A,B.")
        raise UserError(f"compare does not take {key}. {suggest(key, OPTIONS)}")

    output = folders[0].absolute()
    comparison = compare(folders, output, [Path(config_dir)] if config_dir else [], request)
    if logger == "wandb":
        send_to_wandb(comparison, output)


def folders_in(typed: str) -> list[Path]:
    if Path(typed).exists():  # a folder's own name may hold a comma
        return [Path(typed)]
    return [Path(name).expanduser() for name in typed.strip("[]").split(",")]


def take_request(arguments: list[str]) -> Request:
    request = Request()
    test = take(arguments, "test") or "leader"
    if test not in ("leader", "all"):
        raise UserError(f"compare takes test=all or test=leader, not test={test}.")
    request.all_tests = test == "all"

    columns = take(arguments, "columns")
    if columns:
        request.columns = [name.strip() for name in columns.strip("[]").split(",")]

    baseline = take(arguments, "baseline")
    if baseline is not None:
        for pair in COMMA_BEFORE_A_KEY.split(baseline):
            key, equals, value = pair.partition("=")
            if not equals:
                raise UserError("baseline names a setting by its keys, as in baseline=optimizer=sgd,optimizer.lr=0.1")
            request.baseline[key.strip()] = value.strip()
    return request


def send_to_wandb(comparison: Comparison, folder: Path) -> None:
    """To the project of the leader's runs."""
    from plainloop.sweeps.publish import publish

    leaders_config = comparison.boards[0].settings[0].runs[0].config
    logger_config = default_config({"logger": "wandb"})["logger"].copy()
    for key in ("project", "entity", "group"):
        logger_config[key] = leaders_config.get(f"logger.{key}", logger_config[key])
    publish(comparison, folder, logger_config)
