"""The steps that a grid and a search share: open the launcher, run the jobs, publish the leaderboard."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from plainloop.base.errors import Interrupted, SweepFailed, UserError
from plainloop.config.job import Job
from plainloop.runs.folder import locked, shown
from plainloop.runs.loggers import WandbLogger
from plainloop.sweeps.launcher import JobLauncher
from plainloop.sweeps.view import View
from plainloop.sweeps.worker import Outcome

if TYPE_CHECKING:
    from plainloop.reports.compare import Comparison


@contextmanager
def launching(config: DictConfig, folder: Path, make_launcher: Callable[[], JobLauncher]) -> Iterator[JobLauncher]:
    """Hold the sweep's folder, and yield a launcher that is closed however the sweep ends."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        raise UserError("-m does not go with torchrun: every rank would start the whole sweep. Drop one of the two.")
    if (folder / "result.json").exists():
        raise UserError(f"{shown(folder)} holds a single run, not a sweep. Choose another name.")
    with locked(folder):
        launcher = make_launcher()
        completed = False
        try:
            yield launcher
            completed = True
        except SweepFailed:  # all its jobs have ended
            completed = True
            raise
        except KeyboardInterrupt:
            advice = how_to_continue(config, folder)
            raise Interrupted(f"Interrupted. To continue from the jobs' last checkpoints, {advice}") from None
        finally:
            launcher.close(stop_jobs=not completed)


def how_to_continue(config: DictConfig, folder: Path) -> str:
    """A sweep without a name would get a new folder, so it has to be told the old one."""
    folder_was_given = any(override.startswith("hydra.sweep.dir=") for override in config.hydra.overrides.hydra)
    if config.name or folder_was_given:
        return "repeat the command."
    return f"repeat the command with hydra.sweep.dir={shown(folder)}"


def run_all(
    launcher: JobLauncher, jobs: Iterable[Job], total: int, on_end: Callable[[Job, Outcome], None] | None = None
) -> View:
    view = View(total)
    with view.bar:
        for ended in launcher.run(iter(jobs), on_start=view.started):
            view.ended(ended.job, ended.outcome)
            if ended.outcome.server_down:
                WandbLogger.server_down = True
            if on_end is not None:
                on_end(ended.job, ended.outcome)
    return view


def require_none_interrupted(view: View, config: DictConfig, folder: Path) -> None:
    if view.interrupted:
        advice = how_to_continue(config, folder)
        raise SweepFailed(f"{view.interrupted} of {view.total} jobs were stopped by a signal. To finish them, {advice}")


def compare_and_publish(run_folders: list[Path], sweep_folder: Path, first_job: Job, view: View) -> "Comparison":
    # These import NumPy and SciPy, which the first job should not have to wait for.
    from plainloop.reports.columns import Request
    from plainloop.reports.compare import compare
    from plainloop.sweeps.publish import publish

    refused = view.counts["refused"]
    if refused:
        raise SweepFailed(
            f"{refused} folders hold runs on other data, so there is no leaderboard. Choose another name."
        )
    comparison = compare(run_folders, sweep_folder, first_job.config_dirs, Request())
    publish(comparison, sweep_folder, first_job.config["logger"])
    return comparison
