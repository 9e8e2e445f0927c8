"""`hydra/launcher=slurm`: the sweep as a job array. A job that is pre-empted or out of time saves and requeues."""

import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from operator import length_hint
from types import FrameType
from typing import TYPE_CHECKING, Any

from pydantic import NonNegativeInt, PositiveInt

from plainloop.base.errors import Interrupted, UserError, optional
from plainloop.config.job import Job
from plainloop.runs import files
from plainloop.runs.folder import earlier_result, record_failure, shown
from plainloop.sweeps import worker
from plainloop.sweeps.launcher import EndedJob, JobLauncher
from plainloop.sweeps.worker import Outcome

if TYPE_CHECKING:
    import submitit

POLL_S = 3
RESULT_WAIT_S = 60  # a shared file system may show a node's file late
MAX_ARRAY_SIZE = 1000  # Slurm's usual limit


@dataclass
class QueuedJob:
    job: Job
    handle: "submitit.Job[Outcome]"


@dataclass
class Launcher(JobLauncher):
    """conf/hydra/launcher/slurm.yaml says what each setting does."""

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
        optional("submitit", "slurm")
        self.queued: dict[str, QueuedJob] = {}  # by Slurm's job id

    def check(self, jobs: list[Job]) -> list[Job]:
        return worker.checked(jobs)

    def run(self, jobs: Iterator[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        while batch := self._next_batch(jobs):
            for job in batch:
                on_start(job)
            ended_before = [job for job in batch if _has_ended(job)]
            to_submit = [job for job in batch if job not in ended_before]
            if to_submit:
                self._submit(to_submit)
            for job in ended_before:
                yield EndedJob(job, worker.run(job))  # only checks that the data is still the same
            while self.queued:
                time.sleep(POLL_S)
                for job_id in self._ids_that_left_the_queue():
                    queued = self.queued.pop(job_id)
                    queued.handle.paths.submitted_pickle.unlink(missing_ok=True)  # it holds the config's secrets
                    yield EndedJob(queued.job, _outcome(queued))

    def close(self, stop_jobs: bool) -> None:
        if self.queued:
            subprocess.run(["scancel", *self.queued])  # SIGTERM: each running job saves
        for queued in self.queued.values():
            queued.handle.paths.submitted_pickle.unlink(missing_ok=True)

    def _next_batch(self, jobs: Iterator[Job]) -> list[Job]:
        """A grid goes as one array. A search goes in several, so that it can learn from the earlier ones."""
        size = length_hint(jobs)
        if size == 0:  # a search's generator has no length
            size = self.parallel
        return list(islice(jobs, min(size, MAX_ARRAY_SIZE)))

    def _submit(self, jobs: list[Job]) -> None:
        from submitit import SlurmExecutor
        from submitit.core.utils import FailedJobError

        sweep_folder = jobs[0].sweep
        assert sweep_folder is not None
        log_folder = sweep_folder / ".slurm"
        executor = SlurmExecutor(log_folder, max_num_timeout=self.max_timeouts)
        executor.update_parameters(job_name=sweep_folder.name, **self._submitit_parameters())
        try:
            with worker.same_imports():
                handles = executor.map_array(Task(), jobs)
                self.queued = {handle.job_id: QueuedJob(job, handle) for job, handle in zip(jobs, handles)}
        except FailedJobError as error:
            raise UserError(f"Slurm refused the jobs: {str(error).strip()} Check hydra.launcher's keys.") from None
        array_id = handles[0].job_id.partition("_")[0]  # an array's jobs are 123_0, 123_1, ...
        print(f"Slurm job {array_id}; its logs are in {shown(log_folder)}")

    def _submitit_parameters(self) -> dict[str, Any]:
        """What the user left unset is left out, so that the cluster's default holds."""
        parameters: dict[str, Any] = {
            "time": self.minutes,
            "signal_delay_s": self.warning_s,
            "cpus_per_task": self.cpus,
            "array_parallelism": self.parallel,
            "additional_parameters": {"requeue": True} | self.sbatch,
        }
        if self.partition:
            parameters["partition"] = self.partition
        if self.account:
            parameters["account"] = self.account
        if self.gpus:
            parameters["gpus_per_node"] = self.gpus
        if self.memory_gb:
            parameters["mem"] = f"{self.memory_gb}G"
        if self.setup:
            parameters["setup"] = self.setup
        return parameters

    def _ids_that_left_the_queue(self) -> list[str]:
        """Asks squeue, because not every cluster has the accounting that submitit's own states need."""
        command = ["squeue", "--me", "-h", "-r", "-o", "%i"]  # this user's jobs, as an id per line
        squeue = subprocess.run(command, capture_output=True, text=True)
        if squeue.returncode != 0:
            return []  # the next poll asks again
        listed = set(squeue.stdout.split())
        return [job_id for job_id in self.queued if job_id not in listed]


def _has_ended(job: Job) -> bool:
    """Whether its folder holds the run's end already, so that it need not wait for a node."""
    earlier = earlier_result(job.folder)
    if earlier is None or earlier["status"] not in ("finished", "diverged"):
        return False
    stored = files.read_config(job.folder)["trainer"]
    return all(stored.get(key) == job.config["trainer"][key] for key in ("epochs", "max_steps"))


def _outcome(queued: QueuedJob) -> Outcome:
    from submitit.core.utils import FailedJobError, UncompletedJobError

    handle = queued.handle
    with suppress(UncompletedJobError, FailedJobError):
        if _has_result(handle):
            return handle.result()
    error = UserError(f"Slurm job {handle.job_id} was cancelled or killed. See {shown(handle.paths.stderr)}")
    record_failure(queued.job, error)
    return Outcome("failed", error=str(error))


def _has_result(handle: "submitit.Job[Outcome]") -> bool:
    """On a cluster without accounting, submitit would wait for ever for the result of a job that was killed."""
    deadline = time.monotonic() + RESULT_WAIT_S
    while not handle.paths.result_pickle.exists() and time.monotonic() < deadline:
        time.sleep(POLL_S)
    return handle.paths.result_pickle.exists()


class Task:
    """Runs on the node.

    Before a time limit, Slurm sends SIGUSR2, and submitit's handler requeues the job at once, in the middle of a step.
    So the signal is turned into SIGTERM, which makes the run save, and only then passed on to that handler.
    """

    def __call__(self, job: Job) -> Outcome:
        requeue_requested = False

        def save_before_requeue(number: int, frame: FrameType | None) -> None:
            nonlocal requeue_requested
            requeue_requested = True
            signal.raise_signal(signal.SIGTERM)

        def stop_before_training(number: int, frame: FrameType | None) -> None:
            raise Interrupted("Stopped before training began.")

        submitit_handler = signal.signal(signal.SIGUSR2, save_before_requeue)
        signal.signal(signal.SIGTERM, stop_before_training)  # while it trains, the run has a handler of its own
        outcome = worker.run(job)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        worker.stop()
        if outcome.status != "interrupted":
            return outcome
        if requeue_requested:
            signal.signal(signal.SIGUSR2, submitit_handler)
            signal.raise_signal(signal.SIGUSR2)
        os._exit(128 + signal.SIGTERM)  # with no result: if Slurm requeues the job, a later attempt gives one

    def checkpoint(self, job: Job) -> "submitit.helpers.DelayedSubmission":
        """submitit calls this to learn what to requeue. The same job will do, since it continues from its folder."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)
