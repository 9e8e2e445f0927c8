"""`plainloop.train`: the train command as a function, which leaves its caller's process as it found it."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import hydra.version
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig

from plainloop.base.errors import Interrupted, UserError
from plainloop.base.guest import as_guest
from plainloop.base.imports import importable_beside
from plainloop.cli import short_errors
from plainloop.cli.arguments import take_config_dir
from plainloop.cli.train import train_from
from plainloop.device import keeping_process_settings
from plainloop.runs import files

CONFIG_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp", "--config-name", "-cn")


def train_in_process(overrides: list[str]) -> dict[str, Any]:
    _check(overrides)
    with as_guest(), keeping_process_settings(), _keeping_environment(), _keeping_hydra(), ExitStack() as stack:
        words = overrides.copy()
        while config_dir := take_config_dir(words):
            stack.enter_context(importable_beside(config_dir))
        stack.enter_context(importable_beside("conf"))  # the current folder
        try:
            with short_errors():
                folder = train_from(overrides.copy(), command=("plainloop", "train", *overrides))
        except Interrupted as error:  # as an Exception, it would let a loop over many runs go on
            raise KeyboardInterrupt(str(error)) from None
    assert folder is not None  # only a sweep or a flag trains no run
    return files.read_result(folder)


def _check(overrides: list[str]) -> None:
    for override in overrides:
        if not isinstance(override, str):
            raise UserError('Give each override as a text of its own: plainloop.train("model=mlp", "seed=1")')
        if override in ("-m", "--multirun", "hydra.mode=MULTIRUN"):
            raise UserError(
                "plainloop.train trains one run. For a sweep, run the command `plainloop train -m`, or call this in "
                'a loop with f"name=sweep/{seed}". Then read it with plainloop.results("outputs/sweep").'
            )
        if override.startswith("-") and override.partition("=")[0] not in CONFIG_FLAGS:
            raise UserError(f"plainloop.train does not take {override}. Use the command `plainloop train` for that.")


@contextmanager
def _keeping_environment() -> Iterator[None]:
    before = dict(os.environ)
    exit_function = sys.exit  # W&B replaces these two
    exception_hook = sys.excepthook
    try:
        yield
    finally:
        if "WANDB_SERVICE" in os.environ.keys() - before.keys():  # W&B's helper process was started for this run
            sys.modules["wandb"].teardown()
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
        sys.exit = exit_function
        sys.excepthook = exception_hook


@contextmanager
def _keeping_hydra() -> Iterator[None]:
    """The caller may be a Hydra app itself, or be inside `hydra.initialize`."""
    outer_hydra = GlobalHydra.instance().hydra
    outer_config = HydraConfig.instance().cfg
    outer_version = hydra.version.VersionBase.instance().version_base
    GlobalHydra.instance().clear()
    HydraConfig.instance().cfg = None
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = outer_hydra
        HydraConfig.instance().cfg = outer_config
        hydra.version.VersionBase.instance().version_base = outer_version
