"""Hydra accepts sweepers and launchers only from this package. The work is done in plainloop.sweeps."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper


class PlainloopSweeper(Sweeper):
    def __init__(self, kind: str, params: dict[str, str] | None = None) -> None:
        self.kind, self.params = kind, params or {}

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        self.hydra_context, self.config = hydra_context, config

    def launcher_for(self, task_function: Any) -> Launcher:
        context, config = self.hydra_context, self.config
        assert context and config
        return Plugins.instance().instantiate_launcher(
            hydra_context=context, task_function=task_function, config=config
        )

    def sweep(self, arguments: list[str]) -> None:
        params = [f"{key}={value}" for key, value in self.params.items()]
        import_module(f"plainloop.sweeps.{self.kind}").sweep(self, params + arguments)


class PlainloopLauncher(Launcher):
    """Holds the settings of a plainloop.sweeps module whose `Launcher` runs ready-made jobs."""

    def __init__(self, kind: str, **options: Any) -> None:
        self.kind, self.options = kind, options

    def setup(self, **_: Any) -> None:
        pass

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Any:
        raise SystemExit("Error: this launcher needs plainloop's own sweeper. With another, add hydra/launcher=basic.")
