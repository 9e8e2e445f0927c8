"""Hydra accepts sweepers and launchers only from this package. The work is done in plainloop.sweeps.

Hydra imports this file whenever it starts, also for a single run, so plainloop is imported only once a sweep begins.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NoReturn

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

if TYPE_CHECKING:
    from plainloop.sweeps.launcher import JobLauncher


class PlainloopSweeper(Sweeper):
    """`kind` names the module of plainloop.sweeps whose `sweep` is called: grid or search."""

    config: DictConfig
    hydra_context: HydraContext

    def __init__(self, kind: str, params: dict[str, str] | None = None) -> None:
        self.kind = kind
        self.params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context = hydra_context
        self.task_function = task_function
        self.config = config

    def sweep(self, arguments: list[str]) -> None:
        overrides = [f"{key}={value}" for key, value in self.params.items()] + arguments
        module = import_module(f"plainloop.sweeps.{self.kind}")
        module.sweep(self.config, self.hydra_context.config_loader, self.make_launcher, overrides)

    def make_launcher(self) -> "JobLauncher":
        from plainloop.sweeps.hydra_launcher import HydraLauncher

        plugin = Plugins.instance().instantiate_launcher(
            hydra_context=self.hydra_context, task_function=self.task_function, config=self.config
        )
        if isinstance(plugin, PlainloopLauncher):
            return plugin.build()
        return HydraLauncher(self.config, self.hydra_context)


class PlainloopLauncher(Launcher):
    """`kind` names the module of plainloop.sweeps whose `Launcher` gets the other options: pool or slurm."""

    def __init__(self, kind: str, **options: object) -> None:
        self.kind = kind
        self.options = options

    def build(self) -> "JobLauncher":
        from plainloop.config.instantiate import arguments

        launcher_class = import_module(f"plainloop.sweeps.{self.kind}").Launcher
        return launcher_class(**arguments("hydra.launcher", launcher_class, self.options))

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        pass

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> NoReturn:
        raise SystemExit("Error: this launcher needs plainloop's own sweeper. With another, add hydra/launcher=basic.")
