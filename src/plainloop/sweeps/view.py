"""The live view of a sweep: a bar on a terminal, and a line as each job ends."""

import sys
import time
from collections import Counter

from tqdm import tqdm

from plainloop.config.job import Job
from plainloop.runs.folder import shown
from plainloop.sweeps.worker import Outcome

UNSUCCESSFUL = ("failed", "diverged", "refused")


class View:
    def __init__(self, total: int) -> None:
        self.total = total
        self.running = 0
        self.counts: Counter[str] = Counter()  # the ended jobs, by status
        self.start_time = time.perf_counter()
        layout = "{percentage:3.0f}%|{bar:20}| {desc}"
        self.bar = tqdm(total=total, bar_format=layout, leave=False, file=sys.stdout, disable=not sys.stdout.isatty())

    @property
    def unsuccessful(self) -> int:
        return sum(self.counts[status] for status in UNSUCCESSFUL)

    @property
    def interrupted(self) -> int:
        """A signal may reach one job and not the sweep."""
        return self.counts["interrupted"]

    def started(self, job: Job) -> None:
        self.running += 1
        self.bar.set_description_str(self._progress())

    def ended(self, job: Job, outcome: Outcome) -> None:
        self.running -= 1
        self.counts[outcome.status] += 1
        self.bar.update()
        self.bar.set_description_str(self._progress())
        self.bar.write(self._line(job, outcome), file=sys.stdout)
        sys.stdout.flush()

    def _line(self, job: Job, outcome: Outcome) -> str:
        status = "pruned" if outcome.pruned else outcome.status
        line = f"{status:11} {job.folder.name}"
        monitor = outcome.result.get("monitor")
        score = outcome.metrics.get(monitor) if monitor else None
        if score is not None:
            line += f"  {monitor} {score:.4f}"
        if self.bar.disable:
            line += f"  [{self._progress()}]"
        if outcome.status in UNSUCCESSFUL:
            line += f"\n    {outcome.error}\n    See {shown(job.folder / 'train.log')}"
        return line

    def _progress(self) -> str:
        done = self.counts["finished"] + self.counts["skipped"]
        text = f"{done}/{self.total} done, {self.running} running, {self.unsuccessful} failed"
        if self.interrupted:
            text += f", {self.interrupted} interrupted"
        timed_jobs = self.counts["finished"] + self.unsuccessful  # a skipped job takes no time
        if timed_jobs:
            seconds_per_job = (time.perf_counter() - self.start_time) / timed_jobs
            jobs_left = self.total - self.counts.total()
            text += f", about {tqdm.format_interval(seconds_per_job * jobs_left)} left"
        return text
