"""`hydra/launcher=slurm`: the sweep as a job array. A job that is pre-empted or out of time saves and requeues."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from operator import length_hint
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from plainloop.base.errors import Interrupted, UserError, optional
from plainloop.config.job import Job
from plainloop.runs import files
from plainloop.runs.folder import earlier_result, record_failure, shown
from plainloop.sweeps import worker
from plainloop.sweeps.worker import Outcome

POLL_S = 3


@dataclass
class Launcher:
    partition: str | None = None
    account: str | None = None
    gpus: NonNegativeInt = 0
    cpus: PositiveInt = 1
    memory_gb: PositiveInt | None = None
    minutes: PositiveInt = 60
    warning_s: PositiveInt = 90
    max_timeouts: NonNegativeInt = 20
    parallel: PositiveInt = 64
    setup: list[str] = field(default_factory=list)
    sbatch: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not shutil.which("sbatch"):
            raise UserError("sbatch is not on the PATH. Run this on a Slurm login node, or drop hydra/launcher=slurm.")
        if self.warning_s + 60 > 60 * self.minutes:  # Slurm may send the warning up to a minute early
            raise UserError("hydra.launcher.minutes leaves no time to train before hydra.launcher.warning_s. Raise it.")
        self.submitit, self.queued = optional("submitit", "slurm"), dict[str, Any]()

    def check(self, jobs: list[Job]) -> list[Job]:
        return worker.checked(jobs)

    def run(self, jobs: Iterator[Job], started: Callable[[Job], None]) -> Iterator[tuple[Job, Outcome]]:
        """A grid goes as one array. A search, which has no length, goes in waves so that it can learn."""
        while wave := list(islice(jobs, min(1000, length_hint(jobs) or self.parallel))):  # Slurm's usual array limit
            for job in wave:
                started(job)
            over = [job for job in wave if _is_over(job)]
            self._submit([job for job in wave if job not in over])
            yield from ((job, worker.run(job)) for job in over)  # only checks that the data is still the same
            while self.queued:
                time.sleep(POLL_S)
                yield from self._ended()

    def _submit(self, jobs: list[Job]) -> None:
        if not jobs or not (sweep := jobs[0].sweep):
            return
        executor = self.submitit.SlurmExecutor(sweep / ".slurm", max_num_timeout=self.max_timeouts)
        chosen: dict[str, Any] = {"partition": self.partition, "account": self.account, "gpus_per_node": self.gpus}
        chosen |= {"mem": self.memory_gb and f"{self.memory_gb}G", "setup": self.setup}
        executor.update_parameters(
            job_name=sweep.name, time=self.minutes, signal_delay_s=self.warning_s, cpus_per_task=self.cpus,
            array_parallelism=self.parallel, additional_parameters={"requeue": True} | self.sbatch,
            **{key: value for key, value in chosen.items() if value},
        )  # fmt: skip
        try:
            with worker.same_imports():
                self.queued = {h.job_id: (job, h) for job, h in zip(jobs, executor.map_array(Task(), jobs))}
        except self.submitit.core.utils.FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {str(error).strip()} Check hydra.launcher's keys.") from None
        print(f"Slurm job {next(iter(self.queued)).partition('_')[0]}; its logs are in {shown(sweep / '.slurm')}")

    def _ended(self) -> Iterator[tuple[Job, Outcome]]:
        """Asks squeue, because not every cluster has the accounting that submitit's own states need."""
        listing = subprocess.run(["squeue", "--me", "-h", "-r", "-o", "%i"], capture_output=True, text=True)
        for name in self.queued.keys() - set(listing.stdout.split()) if listing.returncode == 0 else ():
            job, handle = self.queued.pop(name)
            try:
                yield job, handle.result()
            except (self.submitit.core.utils.UncompletedJobError, self.submitit.core.utils.FailedJobError):
                error = UserError(f"Slurm job {name} was cancelled or killed. See {shown(handle.paths.stderr)}")
                record_failure(job, error)
                yield job, Outcome("failed", error=str(error))

    def close(self, at_once: bool) -> None:
        if self.queued:
            subprocess.run(["scancel", *self.queued])  # SIGTERM: each running job saves


def _is_over(job: Job) -> bool:
    earlier = earlier_result(job.folder)
    ended = earlier and earlier["status"] in ("finished", "diverged")
    return bool(ended) and files.read_config(job.folder)["trainer"]["epochs"] == job.config["trainer"]["epochs"]


class Task:
    """Runs on the node. submitit would requeue in the middle of a step, so its signal waits until the run has saved."""

    def __call__(self, job: Job) -> Outcome:
        warned: list[int] = []

        def warn(number: int, _: Any) -> None:
            warned.append(number)
            signal.raise_signal(signal.SIGTERM)

        def stop(*_: Any) -> None:
            raise Interrupted("Stopped before training began.")

        requeue = signal.signal(signal.SIGUSR2, warn)
        signal.signal(signal.SIGTERM, stop)
        outcome = worker.run(job)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        worker.stop()
        if outcome.status != "interrupted":
            return outcome
        if warned:
            signal.signal(signal.SIGUSR2, requeue)
            signal.raise_signal(signal.SIGUSR2)
        os._exit(143)  # with no result: if Slurm requeues the job, a later attempt gives one

    def checkpoint(self, job: Job) -> Any:
        return optional("submitit", "slurm").helpers.DelayedSubmission(self, job)
