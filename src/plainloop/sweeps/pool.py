"""The default launcher: reused worker processes, one for each core or several for each GPU."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import joblib
import psutil
from pydantic import PositiveInt
from tqdm import tqdm

from plainloop.base.errors import UserError
from plainloop.config.job import Job
from plainloop.runs.folder import record_failure
from plainloop.runs.loggers import WandbLogger
from plainloop.runs.signals import ignoring_hangups, stop_requests
from plainloop.sweeps import worker
from plainloop.sweeps.launcher import EndedJob, JobLauncher
from plainloop.sweeps.worker import Accelerators, Outcome

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"  # macOS's libraries do not survive a fork
MAX_JOBS_PER_GPU = 8
GPU_BYTES_PER_JOB = 2**31  # a guess for a small model, with CUDA's own half a gigabyte
CONTAINER_MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


class WorkerProcess:
    """A pool of one process, because a killed process breaks its whole pool."""

    def __init__(self, variables: dict[str, str]) -> None:
        context = multiprocessing.get_context(START_METHOD)
        workers_end, self.lifeline = context.Pipe(duplex=False)
        self.variables = variables
        self.executor = ProcessPoolExecutor(1, context, initializer=worker.start, initargs=(workers_end, variables))
        self.pid = self.executor.submit(os.getpid)

    def save_and_exit(self) -> None:
        self.lifeline.close()

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess, BrokenProcessPool):
            psutil.Process(self.pid.result()).kill()

    def close(self) -> None:
        with suppress(BrokenProcessPool):
            self.executor.submit(worker.stop)
        self.executor.shutdown()


@dataclass
class RunningJob:
    job: Job
    slot: int  # the number of its worker, which also picks its GPU
    shares_device: bool


class Launcher(JobLauncher):
    def __init__(self, workers: PositiveInt | None = None) -> None:
        self.workers = workers
        self.device_count = 1  # the GPUs; all the cores together count as one
        self.slots: list[int] = []
        self.processes: dict[int, WorkerProcess] = {}  # by slot
        self.running: dict[Future[Outcome], RunningJob] = {}
        self.to_retry_alone: list[Job] = []
        if START_METHOD == "forkserver":  # it imports torch once for all workers, while the jobs are composed
            from multiprocessing import forkserver

            with worker.same_imports(), ignoring_hangups():
                forkserver.set_forkserver_preload(["plainloop.sweeps.preload"])
                forkserver.ensure_running()

    def check(self, jobs: list[Job]) -> list[Job]:
        executor = self._process(0, jobs[0]).executor
        jobs = executor.submit(worker.checked, jobs).result()
        if not self.slots:
            accelerators = executor.submit(worker.accelerators_for, jobs[0]).result()
            self.device_count = max(1, accelerators.count)
            self.slots = list(range(self.workers or self._workers_that_fit(jobs, accelerators)))
        return jobs

    def run(self, jobs: Iterator[Job], on_start: Callable[[Job], None]) -> Iterator[EndedJob]:
        """Take a job whenever a worker is free, and yield each as it ends. A signal saves the running ones."""
        with stop_requests(before_quitting=self._kill_workers) as signals:
            yield from self._run(jobs, on_start, signals)
            if self.to_retry_alone and not signals:
                self.close(stop_jobs=False)  # even an idle worker holds some of the GPU's memory
                self.slots = list(range(min(self.device_count, len(self.slots))))
                retries = iter(self.to_retry_alone)
                self.to_retry_alone = []
                yield from self._run(retries, lambda job: None, signals)
        if signals:
            raise KeyboardInterrupt

    def close(self, stop_jobs: bool) -> None:
        if stop_jobs:
            for process in self.processes.values():
                process.save_and_exit()
        with ThreadPoolExecutor(max(1, len(self.processes))) as threads:  # a process takes a while to end
            threads.map(WorkerProcess.close, self.processes.values())
        self.processes = {}

    def _run(self, jobs: Iterator[Job], on_start: Callable[[Job], None], signals: list[int]) -> Iterator[EndedJob]:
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
                return

            if signals:
                for running in self.running.values():
                    self.processes[running.slot].save_and_exit()
            # The timeout brings the loop back to look for signals.
            for future in wait(self.running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                running = self.running.pop(future)
                outcome = _outcome(running.job, future, stopping=bool(signals))
                if outcome.status == "failed":  # after a failed assertion on a GPU, the process cannot use it again
                    self.processes.pop(running.slot).close()
                if outcome.out_of_memory and running.shares_device:
                    self._make_room(running)
                else:
                    yield EndedJob(running.job, outcome)

    def _make_room(self, running: RunningJob) -> None:
        """That GPU goes on with one worker fewer, until the rest fit."""
        tqdm.write(f"{running.job.folder.name} ran out of memory, so it will be tried again alone.")
        self.to_retry_alone.append(running.job)
        if self._shares_device(running.slot):
            self.slots.remove(running.slot)

    def _shares_device(self, slot: int) -> bool:
        devices = [each % self.device_count for each in self.slots]
        return devices.count(slot % self.device_count) > 1

    def _workers_that_fit(self, jobs: list[Job], accelerators: Accelerators) -> int:
        by_cores = joblib.cpu_count() // max(_threads(job) for job in jobs)
        worker_bytes = self._process(0, jobs[0]).executor.submit(worker.bytes_with_data, jobs[0]).result()
        usable_bytes = free_bytes() * 2 // 3  # a worker grows once it trains
        by_memory = 1 + usable_bytes // worker_bytes  # the first worker has its memory already
        return max(1, min(workers_for(accelerators, by_cores), by_memory))

    def _free_slots(self) -> list[int]:
        busy = {running.slot for running in self.running.values()}
        return [slot for slot in self.slots if slot not in busy]

    def _process(self, slot: int, job: Job) -> WorkerProcess:
        """Modules read the environment as they are imported, so a job with other variables gets a new process."""
        if slot in self.processes and self.processes[slot].variables != job.variables:
            self.processes.pop(slot).close()
        if slot not in self.processes:
            self.processes[slot] = WorkerProcess(job.variables)
        return self.processes[slot]

    def _start(self, job: Job, slot: int) -> None:
        job.config["device"]["threads"] = _threads(job)
        gpu = slot % self.device_count
        try:
            executor = self._process(slot, job).executor
            executor.submit(worker.set_standard_input, has_terminal=len(self.slots) == 1)
            future = executor.submit(worker.run, job, gpu, WandbLogger.server_down)
        except BrokenProcessPool:  # this slot's process has died
            del self.processes[slot]
            self._start(job, slot)
        else:
            self.running[future] = RunningJob(job, slot, self._shares_device(slot))

    def _kill_workers(self) -> None:
        for process in self.processes.values():
            process.kill()


def workers_for(accelerators: Accelerators, cores: int) -> int:
    """A small model leaves a GPU idle while Python prepares each step, so several jobs share one."""
    if accelerators.count == 0:
        return cores
    per_gpu = min(MAX_JOBS_PER_GPU, cores // accelerators.count, accelerators.free_bytes // GPU_BYTES_PER_JOB)
    return accelerators.count * max(1, per_gpu)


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
    used = 0
    for process in [this_process, *this_process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            used += process.memory_info().rss
    free = psutil.virtual_memory().available
    for path in CONTAINER_MEMORY_LIMITS:
        if path.exists():
            limit = path.read_text().strip()
            if limit.isdigit():  # it is "max" where there is none
                free = min(free, int(limit) - used)
    return free
