"""The default launcher: a reused worker process per core, or per GPU."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import joblib
import psutil
from pydantic import PositiveInt

from plainloop.base.errors import UserError
from plainloop.config.job import Job
from plainloop.runs.folder import record_failure
from plainloop.runs.loggers import WandbLogger
from plainloop.runs.signals import ignoring_hangups, stop_requests
from plainloop.sweeps import worker
from plainloop.sweeps.launcher import EndedJob, JobLauncher
from plainloop.sweeps.worker import Outcome

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"  # macOS's libraries do not survive a fork
CONTAINER_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class WorkerProcess:
    """A pool of one process, because a killed process breaks its whole pool."""

    def __init__(self) -> None:
        context = multiprocessing.get_context(START_METHOD)
        self.executor = ProcessPoolExecutor(max_workers=1, mp_context=context, initializer=worker.start)
        self.pid = self.executor.submit(os.getpid)

    def send_signal(self, number: int) -> None:
        with suppress(ProcessLookupError, BrokenProcessPool):
            os.kill(self.pid.result(), number)


@dataclass
class RunningJob:
    job: Job
    slot: int  # the index of its worker, which also picks its GPU


class Launcher(JobLauncher):
    def __init__(self, workers: PositiveInt | None = None) -> None:
        self.worker_count = workers
        self.processes: list[WorkerProcess] = []
        self.running: dict[Future[Outcome], RunningJob] = {}
        if START_METHOD == "forkserver":  # it imports torch once for all workers, while the jobs are composed
            from multiprocessing import forkserver

            with worker.same_imports(), ignoring_hangups():
                forkserver.set_forkserver_preload(["plainloop.sweeps.preload"])
                forkserver.ensure_running()

    def check(self, jobs: list[Job]) -> list[Job]:
        jobs = self._process(0).executor.submit(worker.checked, jobs).result()
        if self.worker_count is None:
            self.worker_count = self._workers_that_fit(jobs)
        return jobs

    def run(self, jobs: Iterator[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        """Take a job whenever a worker is free, and yield each as it ends. A signal saves the running ones."""
        with stop_requests(before_quitting=self._kill_workers) as signals:
            while True:
                for slot in self._free_slots():
                    if signals:
                        break
                    job = next(jobs, None)
                    if job is None:
                        break
                    self._start(job, slot)
                    on_start(job)
                if not self.running:
                    break

                if signals:
                    for running in self.running.values():
                        self.processes[running.slot].send_signal(signal.SIGTERM)
                # The timeout brings the loop back to look for signals.
                for future in wait(self.running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    job = self.running.pop(future).job
                    yield EndedJob(job, _outcome(job, future, stopping=bool(signals)))
        if signals:
            raise KeyboardInterrupt

    def close(self, stop_jobs: bool) -> None:
        for process in self.processes:
            if stop_jobs:
                process.send_signal(signal.SIGTERM)
            with suppress(BrokenProcessPool):
                process.executor.submit(worker.stop)
        for process in self.processes:
            process.executor.shutdown()

    def _workers_that_fit(self, jobs: list[Job]) -> int:
        accelerators, worker_bytes = self._process(0).executor.submit(worker.survey, jobs[0]).result()
        if accelerators:
            by_devices = accelerators
        else:
            by_devices = joblib.cpu_count() // max(_threads(job) for job in jobs)
        usable_bytes = free_bytes() * 2 // 3  # a worker grows once it trains
        by_memory = 1 + usable_bytes // worker_bytes  # the first worker has its memory already
        return max(1, min(by_devices, by_memory))

    def _free_slots(self) -> list[int]:
        busy = {running.slot for running in self.running.values()}
        return [slot for slot in range(self.worker_count or 1) if slot not in busy]

    def _process(self, slot: int) -> WorkerProcess:
        while len(self.processes) <= slot:
            self.processes.append(WorkerProcess())
        return self.processes[slot]

    def _start(self, job: Job, slot: int) -> None:
        job.config["device"]["threads"] = _threads(job)
        try:
            future = self._process(slot).executor.submit(worker.run, job, slot, WandbLogger.server_down)
        except BrokenProcessPool:  # this slot's process has died
            self.processes[slot] = WorkerProcess()
            self._start(job, slot)
        else:
            self.running[future] = RunningJob(job, slot)

    def _kill_workers(self) -> None:
        for process in self.processes:
            process.send_signal(signal.SIGKILL)


def _threads(job: Job) -> int:
    """One by default, since the other cores run other jobs."""
    return job.config["device"].get("threads") or 1


def _outcome(job: Job, future: Future[Outcome], stopping: bool) -> Outcome:
    process_died = isinstance(future.exception(), BrokenProcessPool)
    if not process_died:
        return future.result()
    if stopping:
        return Outcome("interrupted")
    error = UserError("Its process was killed or crashed. If memory ran out, lower hydra.launcher.workers.")
    record_failure(job, error)
    return Outcome("failed", error=str(error))


def free_bytes() -> int:
    """The memory available, within a container's limit if there is one."""
    this_process = psutil.Process()
    processes = [this_process, *this_process.children(recursive=True)]
    used = sum(process.memory_info().rss for process in processes)
    free = psutil.virtual_memory().available
    for path in CONTAINER_MEMORY_LIMITS:
        if path.exists():
            limit = path.read_text().strip()
            if limit.isdigit():  # it is "max" where there is none
                free = min(free, int(limit) - used)
    return free
