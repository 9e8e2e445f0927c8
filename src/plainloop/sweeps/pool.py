"""The default launcher: a reused worker process per core, or per GPU."""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

import joblib
import psutil
from pydantic import PositiveInt

from plainloop.base.errors import UserError
from plainloop.config.job import Job
from plainloop.runs.folder import record_failure
from plainloop.runs.loggers import WandbLogger
from plainloop.runs.signals import stop_requests
from plainloop.sweeps import worker
from plainloop.sweeps.worker import Outcome

START_METHOD = "forkserver" if sys.platform == "linux" else "spawn"  # macOS's libraries do not survive a fork


class Worker:
    """A pool of one process, because a killed process breaks its whole pool."""

    def __init__(self) -> None:
        self.executor = ProcessPoolExecutor(1, multiprocessing.get_context(START_METHOD), worker.start)
        self.pid = self.executor.submit(os.getpid)

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError, BrokenProcessPool):
            os.kill(self.pid.result(), number)


class Launcher:
    def __init__(self, workers: PositiveInt | None = None) -> None:
        self.size, self.workers = workers, list[Worker]()
        if START_METHOD == "forkserver":  # it imports torch once for all workers, while the jobs are composed
            from multiprocessing import forkserver

            with worker.same_imports():
                forkserver.set_forkserver_preload(["plainloop.sweeps.preload"])
                forkserver.ensure_running()

    def check(self, jobs: list[Job]) -> list[Job]:
        first = self._worker(0).executor
        jobs = first.submit(worker.checked, jobs).result()
        if not self.size:
            accelerators, job_bytes = first.submit(worker.survey, jobs[0]).result()
            threads = max(job.config["device"].get("threads") or 1 for job in jobs)
            self.size = max(
                1, min(accelerators or joblib.cpu_count() // threads, 1 + free_bytes() * 2 // (3 * job_bytes))
            )
        return jobs

    def run(self, jobs: Iterator[Job], started: Callable[[Job], None]) -> Iterator[tuple[Job, Outcome]]:
        """Take a job whenever a worker is free, and yield each as it ends. A signal saves the running ones."""
        running: dict[Future, tuple[int, Job]] = {}
        with stop_requests(before_quitting=self._kill) as signals:
            while True:
                for slot in sorted({*range(self.size or 1)} - {slot for slot, _ in running.values()}):
                    if not signals and (job := next(jobs, None)):
                        job.config["device"]["threads"] = job.config["device"].get("threads") or 1
                        running[self._submit(slot, job)] = slot, job
                        started(job)
                if not running:
                    break
                for slot, _ in running.values() if signals else ():
                    self.workers[slot].send(signal.SIGTERM)
                for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    _, job = running.pop(future)
                    if not isinstance(future.exception(), BrokenProcessPool):
                        yield job, future.result()
                    elif signals:
                        yield job, Outcome("interrupted")
                    else:
                        error = UserError(
                            "Its process was killed or crashed. If memory ran out, lower hydra.launcher.workers."
                        )
                        record_failure(job, error)
                        yield job, Outcome("failed", error=str(error))
        if signals:
            raise KeyboardInterrupt

    def _kill(self) -> None:
        for each in self.workers:
            each.send(signal.SIGKILL)

    def _worker(self, slot: int) -> Worker:
        self.workers += [Worker() for _ in range(slot + 1 - len(self.workers))]
        return self.workers[slot]

    def _submit(self, slot: int, job: Job) -> Future:
        try:
            return self._worker(slot).executor.submit(worker.run, job, slot, WandbLogger.server_down)
        except BrokenProcessPool:
            self.workers[slot] = Worker()
            return self._submit(slot, job)

    def close(self, at_once: bool) -> None:
        for each in self.workers:
            if at_once:
                each.send(signal.SIGTERM)
            with suppress(BrokenProcessPool):
                each.executor.submit(worker.stop)
        for each in self.workers:
            each.executor.shutdown()


def free_bytes() -> int:
    """The memory available, within a container's limit if there is one."""
    limits = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
    texts = [path.read_text().strip() for path in limits if path.exists()]
    used = sum(process.memory_info().rss for process in [psutil.Process(), *psutil.Process().children(recursive=True)])
    return min([psutil.virtual_memory().available, *(int(text) - used for text in texts if text.isdigit())])
