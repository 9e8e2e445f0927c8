"""What runs inside a sweep's worker process.

The sweep's own process imports this file too, so whatever needs torch is imported inside a function.
"""

import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn, TextIO

from plainloop.base.environment import environment
from plainloop.base.errors import UserError
from plainloop.base.imported import PACKAGE
from plainloop.base.output import lasting_output
from plainloop.config.defaults import flatten
from plainloop.config.job import Job
from plainloop.config.own_folder import without_folder
from plainloop.runs.folder import earlier_result, explain, record_failure
from plainloop.runs.identity import settings_of
from plainloop.runs.loggers import WandbLogger
from plainloop.runs.stored import ComparableConfigs

STOPPING = threading.Lock()


@dataclass
class Outcome:
    status: str  # as in result.json, or "skipped" (it had finished before), or "refused"
    result: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    out_of_memory: bool = False
    server_down: bool = field(default_factory=lambda: WandbLogger.server_down)  # so that no later job waits for W&B

    @property
    def metrics(self) -> dict[str, float | None]:
        return self.result.get("metrics", {})

    @property
    def pruned(self) -> bool:
        return self.result.get("stopped_by") == "pruning"


def same_imports() -> AbstractContextManager[None]:
    """Processes started inside this block import the plainloop and the user's modules that this one does."""
    return environment(PYTHONPATH=os.pathsep.join([str(PACKAGE.parent), *sys.path]))


class SharedTerminal(io.StringIO):
    """A worker's standard input, where several would read the same keys. The debugger reads it, and so does input()."""

    def readline(self, size: int | None = -1, /) -> NoReturn:
        raise UserError("This job has no terminal for breakpoint() or input(). Add hydra.launcher.workers=1.")


def start(lifeline: Connection, variables: dict[str, str]) -> None:
    """`variables` are set before anything reads them: CUDA_VISIBLE_DEVICES counts only until CUDA has started."""
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep passes Ctrl-C on, to the workers that have a job
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # likewise
    multiprocessing.set_start_method(None, force=True)  # a DataLoader's workers start as in a run alone
    threading.Thread(target=_exit_once_closed, args=[lifeline], daemon=True).start()


def _exit_once_closed(lifeline: Connection) -> None:
    """The sweep closes its end to stop this worker, and the system closes it if the sweep is killed.

    On Windows, a signal from another process would end this one at once. One that it raises itself can be handled.
    """
    with suppress(EOFError, OSError):
        lifeline.recv()
    while True:  # the first signal saves a running job; one of the next finds the worker idle
        is_idle = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        if is_idle:
            stop()
        signal.raise_signal(signal.SIGTERM)
        time.sleep(0.5)


def set_standard_input(has_terminal: bool) -> None:
    sys.stdin = _real_standard_input() if has_terminal else SharedTerminal()


@cache
def _real_standard_input() -> TextIO:
    """multiprocessing has put an empty file in its place, but it is still open, under the number 0."""
    return os.fdopen(0, closefd=False)


def stop() -> None:
    """End W&B's helper process, which on Windows would outlive this one."""
    teardown = getattr(sys.modules.get("wandb"), "teardown", None)  # a job may be just importing it
    with STOPPING:
        if teardown is not None:
            teardown()


def checked(jobs: list[Job]) -> list[Job]:
    """Refuse a bad config, or a folder that holds another run, before any job starts."""
    from plainloop.training.train import check_job, earlier_run

    for job in jobs:
        check_job(job)
    jobs = _without_duplicates(jobs)
    taken = {job.folder for job in jobs}
    folders = _folders_by_identity(jobs[0].folder.parent, jobs[0].config_dirs)
    for job in jobs:
        earlier_folder = folders.get(_identity(job.config_to_store()))
        if earlier_folder and earlier_folder not in taken and not job.folder.exists():
            job.move_to(earlier_folder)  # the same settings, typed another way
            taken.add(earlier_folder)
        earlier_run(job)  # raises if the folder holds another run
    return jobs


def _identity(config: dict[str, Any]) -> str:
    """Equal for two configs that describe the same run."""
    settings = sorted(settings_of(config).items())
    return repr(settings) + repr([config["data"].get(key) for key in ("path", "root", "val_path", "test_path")])


def _folders_by_identity(parent: Path, config_dirs: list[Path]) -> dict[str, Path]:
    configs = ComparableConfigs(config_dirs)
    folders = {}
    for path in parent.glob("*/config.yaml"):
        with suppress(UserError, KeyError):  # a damaged config, or one that is not a run's
            config = configs.read(path.parent)
            folders[_identity(config)] = path.parent
    return folders


def _without_duplicates(jobs: list[Job]) -> list[Job]:
    """Such as optimizer.lr=0.1,1e-1. Jobs that differ in any key at all, even the device, both run."""
    by_config: dict[str, Job] = {}
    for job in jobs:
        by_config.setdefault(repr(sorted(flatten(without_folder(job.config, job.folder)).items())), job)
    folders = set()
    for job in by_config.values():
        if job.folder in folders and "redacted" in job.folder.name:
            raise UserError(f"{job.folder.name}: this key is named like a secret, so it cannot be swept. Rename it.")
        if job.folder in folders:
            raise UserError(f"Two different jobs would share {job.folder}. Change hydra.sweep.subdir.")
        folders.add(job.folder)
    return list(by_config.values())


@dataclass
class Accelerators:
    count: int
    free_bytes: int = 0  # of one CUDA GPU


def accelerators_for(job: Job) -> Accelerators:
    import torch

    from plainloop.device import find

    kind = find(job.config["device"].get("name", "auto")).type
    if kind == "cuda":
        free_bytes, _ = torch.cuda.mem_get_info()
        return Accelerators(torch.cuda.device_count(), free_bytes)
    return Accelerators(count=0 if kind == "cpu" else 1)


def bytes_with_data(job: Job) -> int:
    """This process's memory once it holds the job's data."""
    import psutil

    from plainloop.setup.data import load_data

    with suppress(Exception):  # the job itself will report it
        load_data(job.config, reuse=True)
    return psutil.Process().memory_info().rss


@lasting_output()
def run(job: Job, gpu: int = 0, server_down: bool = False) -> Outcome:
    import torch

    from plainloop.device import is_out_of_memory
    from plainloop.sweeps.hydra_job import train_as_hydra_job

    if server_down:
        WandbLogger.server_down = True
    try:
        if gpu > 0:
            torch.cuda.set_device(gpu % torch.cuda.device_count())  # a job's env_set may hide some
        result_before = earlier_result(job.folder)
        result = train_as_hydra_job(job)
    except (Exception, SystemExit) as error:
        status = getattr(error, "run_status", "failed")  # Diverged, Refused and Interrupted name their own
        if status == "failed":
            record_failure(job, error)
        first_line, _, _ = explain(error, job.secrets).line.partition("\n")
        return Outcome(status, error=first_line, out_of_memory=is_out_of_memory(error))
    torch.cuda.empty_cache()  # for the jobs that share this GPU
    if result == result_before:
        return Outcome("skipped", result)
    return Outcome("finished", result)
