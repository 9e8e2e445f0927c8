"""What a sweep needs from a launcher. There are three: pool.py, slurm.py and hydra_launcher.py."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

from plainloop.config.job import Job
from plainloop.sweeps.worker import Outcome


@dataclass
class EndedJob:
    job: Job
    outcome: Outcome


class JobLauncher(Protocol):
    def check(self, jobs: list[Job]) -> list[Job]:
        """Return `worker.checked(jobs)`. That imports torch, so the launcher chooses the process for it."""

    def run(self, jobs: Iterator[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        """Yield each job as it ends. Take jobs only as needed: a search proposes each from the results so far."""

    def close(self, stop_jobs: bool) -> None:
        """Called however the sweep ends. After an error or Ctrl-C, `stop_jobs` is true: some may still be running."""
