"""What runs inside a sweep's worker process."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from plainloop.base.environment import environment
from plainloop.base.errors import UserError
from plainloop.base.redact import redact
from plainloop.config.job import PACKAGE, Job
from plainloop.runs import files
from plainloop.runs.folder import earlier_result, explain, record_failure
from plainloop.runs.identity import settings_of
from plainloop.runs.loggers import WandbLogger


@dataclass
class Outcome:
    status: str  # as in result.json, or "skipped" (it had finished before), or "refused"
    result: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    server_down: bool = field(default_factory=lambda: WandbLogger.server_down)


def same_imports() -> AbstractContextManager:
    """Processes started inside this block import the plainloop and the user's modules that this one does."""
    return environment(PYTHONPATH=os.pathsep.join([str(PACKAGE.parent), *sys.path]))


def start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the sweep passes Ctrl-C on, to the workers that have a job
    multiprocessing.set_start_method(None, force=True)  # a DataLoader's workers start as in a run alone

    def leave_with_the_sweep(parent: Any = multiprocessing.parent_process()) -> None:  # noqa: B008
        parent.join()
        while True:  # the first signal saves a running job; one of the next finds the worker idle
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(0.5)

    threading.Thread(target=leave_with_the_sweep, daemon=True).start()


def stop() -> None:
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


def checked(jobs: list[Job]) -> list[Job]:
    """Refuse a bad config, or a folder that holds another run, before any job starts."""
    from plainloop.config.checks import check
    from plainloop.training.train import earlier_run

    def identity(config: dict[str, Any]) -> str:
        return repr(sorted(settings_of(config).items())) + repr(config["data"].get("path"))

    homes = {}
    for path in jobs[0].folder.parent.glob("*/config.yaml"):
        with suppress(UserError, KeyError):
            homes[identity(files.read_config(path.parent))] = path.parent
    for job in jobs:
        check(job.config)
        if not job.folder.exists():  # the same settings, typed another way, keep their folder
            job.folder = homes.setdefault(identity(redact(job.config)), job.folder)
        earlier_run(job)
    unique: dict[Path, Job] = {}
    for job in jobs:
        if identity(unique.setdefault(job.folder, job).config) != identity(job.config):
            raise UserError(f"Two different jobs would share {job.folder}. Change hydra.sweep.subdir.")
    return list(unique.values())


def survey(job: Job) -> tuple[int, int]:
    """How many accelerators the jobs can use, and this process's memory once it holds the data."""
    import psutil
    import torch

    from plainloop.device import find
    from plainloop.setup.data import load_data

    kind = find(job.config["device"].get("name", "auto")).type
    with suppress(Exception):  # the job itself will report it
        load_data(job.config, reuse=True)
    count = {"cuda": torch.cuda.device_count(), "mps": 1, "cpu": 0}[kind]
    return count, psutil.Process().memory_info().rss


def run(job: Job, slot: int = 0, server_down: bool = False) -> Outcome:
    import torch

    from plainloop.training.train import train

    WandbLogger.server_down |= server_down
    if torch.cuda.device_count() > 1 and job.config["device"].get("name") != "cpu":
        torch.cuda.set_device(slot % torch.cuda.device_count())
    try:
        before = earlier_result(job.folder)
        result = train(job)
        return Outcome("skipped" if result == before else "finished", result)
    except (Exception, SystemExit) as error:
        status = getattr(error, "run_status", "failed")
        if status == "failed":
            record_failure(job, error)
        return Outcome(status, error=explain(error)[0].partition("\n")[0])
