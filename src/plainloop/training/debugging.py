"""What debug=anomaly and debug=profiler put around the loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from plainloop.base import ranks
from plainloop.base.settings import RunSettings


@contextmanager
def debugging(trainer: RunSettings, folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    with torch.autograd.set_detect_anomaly(trainer.detect_anomaly):
        if not trainer.profile or not ranks.FIRST:
            yield
            return
        with torch.profiler.profile() as profile:
            yield
    profile.export_chrome_trace(str(folder / "trace.json"))
    say(profile.key_averages().table(sort_by="self_cpu_time_total", row_limit=15))
