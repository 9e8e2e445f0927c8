"""Hydra accepts sweepers and launchers only from this package. The work is done in plainloop.sweeps.

Hydra imports this file whenever it starts, also for a single run, so plainloop is imported only once a sweep begins.
"""

import copy
from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf, flag_override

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
        module.sweep(self.config, self.hydra_context, self.make_launcher, overrides)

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
        self.hydra_context = hydra_context
        self.task_function = task_function
        self.config = config

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        """Only another sweeper calls this. Its jobs run in turn, as under Hydra's own default."""
        if self.kind != "pool":
            raise SystemExit(f"Error: hydra/launcher={self.kind} needs plainloop's own sweeper. Drop hydra/sweeper.")
        loader = self.hydra_context.config_loader
        basic = loader.load_configuration(None, ["hydra/launcher=basic"], RunMode.MULTIRUN).hydra.launcher
        config = copy.deepcopy(self.config)
        OmegaConf.copy_cache(self.config, config)  # it holds the name that the sweep's folder was given
        with flag_override(config.hydra, ["readonly", "struct"], False):
            config.hydra.launcher = basic
        launcher = Plugins.instance().instantiate_launcher(self.hydra_context, self.task_function, config)
        return launcher.launch(job_overrides, initial_job_idx)
