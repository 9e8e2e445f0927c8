"""The live view of a sweep: a bar on a terminal, and a line as each job ends."""

import sys
import time
from collections import Counter

from tqdm import tqdm

from plainloop.config.job import Job
from plainloop.runs.folder import shown
from plainloop.sweeps.worker import Outcome


class View:
    def __init__(self, total: int) -> None:
        self.total, self.running, self.began = total, 0, time.perf_counter()
        self.counts: Counter[str] = Counter()
        layout = "{percentage:3.0f}%|{bar:20}| {desc}"
        self.bar = tqdm(total=total, bar_format=layout, leave=False, file=sys.stdout, disable=not sys.stdout.isatty())

    @property
    def failed(self) -> int:
        return self.counts["failed"] + self.counts["diverged"] + self.counts["refused"]

    def started(self, _: Job) -> None:
        self.running += 1
        self.bar.set_description_str(self._status())

    def ended(self, job: Job, outcome: Outcome) -> None:
        self.running -= 1
        self.counts[outcome.status] += 1
        monitor, status = outcome.result.get("monitor"), outcome.status
        score = outcome.result.get("metrics", {}).get(monitor)
        line = f"{'pruned' if outcome.result.get('stopped_by') == 'pruning' else status:11} {job.folder.name}"
        line += "" if score is None else f"  {monitor} {score:.4f}"
        line += f"  [{self._status()}]" * bool(self.bar.disable)
        if status in ("failed", "diverged", "refused"):
            line += f"\n    {outcome.error}\n    See {shown(job.folder / 'train.log')}"
        self.bar.update()
        self.bar.set_description_str(self._status())
        self.bar.write(line, file=sys.stdout)
        sys.stdout.flush()

    def _status(self) -> str:
        done, worked = self.counts["finished"] + self.counts["skipped"], self.counts["finished"] + self.failed
        seconds = (time.perf_counter() - self.began) / max(1, worked) * (self.total - self.counts.total())
        left = f", about {tqdm.format_interval(seconds)} left" * bool(worked)
        return f"{done}/{self.total} done, {self.running} running, {self.failed} failed{left}"
