"""`plainloop train -m`: every combination of the listed values, then the leaderboard."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.hydra_config import HydraConfig

from plainloop.base.errors import Interrupted, SweepFailed, UserError
from plainloop.config.instantiate import arguments
from plainloop.config.job import Job
from plainloop.runs.folder import locked, shown
from plainloop.runs.loggers import WandbLogger
from plainloop.sweeps import worker
from plainloop.sweeps.jobs import Composer
from plainloop.sweeps.view import View
from plainloop.sweeps.worker import Outcome

MAX_JOBS = 20_000


def sweep(sweeper: Any, overrides: list[str]) -> None:
    composer = Composer(sweeper)
    parsed = composer.parser.parse_overrides(overrides)
    sizes = [
        sum(1 for _ in islice(o.sweep_iterator(), MAX_JOBS + 1))
        for o in parsed
        if o.is_sweep_override() and o.is_discrete_sweep()
    ]
    if math.prod(sizes) > MAX_JOBS:
        raise UserError(f"This grid has over {MAX_JOBS:,} jobs. Split it, or use plainloop search.")
    with launching(sweeper, composer.folder) as launcher:
        grid = BasicSweeper.split_arguments(parsed, None)[0]
        jobs = launcher.check([composer.job(job, number) for number, job in enumerate(grid)])
        print(f"{len(jobs)} jobs in {shown(composer.folder)}", flush=True)
        view = run_all(launcher, jobs, len(jobs))
        conclude([composer.folder], composer.folder, jobs[0], view)
        if view.failed:
            retry = f" To retry the failed ones, {_again(sweeper, composer.folder)}" * bool(view.counts["failed"])
            raise SweepFailed(f"{view.failed} of {len(jobs)} jobs failed or diverged.{retry}")


def _again(sweeper: Any, folder: Path) -> str:
    named = sweeper.config.name or any(o.startswith("hydra.sweep.dir=") for o in sweeper.config.hydra.overrides.hydra)
    return "repeat the command" + ("." if named else f" with hydra.sweep.dir={shown(folder)}")


@contextmanager
def launching(sweeper: Any, folder: Path) -> Iterator[Any]:
    """Hold the sweep's folder, and yield a launcher that is closed however the sweep ends."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("-m does not go with torchrun: every rank would start the whole sweep. Drop one of the two.")
    if (folder / "result.json").exists():
        raise UserError(f"{shown(folder)} holds a single run, not a sweep. Choose another name.")
    with locked(folder):
        plugin, cleanly = sweeper.launcher_for(None), False
        if hasattr(plugin, "kind"):
            kind = import_module(f"plainloop.sweeps.{plugin.kind}").Launcher
            launcher = kind(**arguments("hydra.launcher", kind, plugin.options))
        else:
            launcher = HydraLauncher(sweeper)
        try:
            yield launcher
            cleanly = True
        except KeyboardInterrupt:
            raise Interrupted(f"Interrupted; running jobs are saved. To continue, {_again(sweeper, folder)}") from None
        finally:
            launcher.close(at_once=not cleanly)


def run_all(
    launcher: Any, jobs: Iterable[Job], total: int, ended: Callable[[Job, Outcome], None] | None = None
) -> View:
    view = View(total)
    with view.bar:
        for job, outcome in launcher.run(iter(jobs), view.started):
            view.ended(job, outcome)
            WandbLogger.server_down |= outcome.server_down
            if ended:
                ended(job, outcome)
    return view


def conclude(runs: list[Path], folder: Path, job: Job, view: View) -> Any:
    from plainloop.reports.compare import compare
    from plainloop.sweeps.publish import publish

    if refused := view.counts["refused"]:
        raise SweepFailed(
            f"{refused} folders hold runs on other data, so there is no leaderboard. Choose another name."
        )
    comparison = compare(runs, folder)
    publish(comparison, folder, job.config["logger"])
    return comparison


@dataclass
class HydraLauncher:
    """Any other launcher of Hydra's, such as `basic`. It is handed the jobs as they were composed at launch."""

    sweeper: Any

    def check(self, jobs: list[Job]) -> list[Job]:
        return worker.checked(jobs)

    def run(self, jobs: Iterator[Job], started: Callable[[Job], None]) -> Iterator[tuple[Job, Outcome]]:
        in_turn = self.sweeper.config.hydra.launcher._target_.endswith("BasicLauncher")
        while batch := list(islice(jobs, 1 if in_turn else None)):
            for job in batch:
                started(job)
            launcher = self.sweeper.launcher_for(partial(_run_numbered, batch))
            for job, returned in zip(batch, launcher.launch([job.overrides for job in batch], initial_job_idx=0)):
                with suppress(OSError):
                    Path(returned.hydra_cfg.hydra.runtime.output_dir).rmdir()  # made by Hydra, and maybe not used
                yield job, returned.return_value
                if returned.return_value.status == "interrupted":
                    raise KeyboardInterrupt

    def close(self, at_once: bool) -> None:
        import_module("plainloop.setup.data").forget_data()


def _run_numbered(jobs: list[Job], _: Any) -> Outcome:
    return worker.run(jobs[int(HydraConfig.get().job.num)])
