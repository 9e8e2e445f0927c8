"""The numbers that a loop logs, averaged over an epoch and over the ranks."""

from collections import defaultdict
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from torch import Tensor

from plainloop.base import ranks
from plainloop.base.errors import UserError


@dataclass(slots=True)
class Entry:
    name: str
    value: Tensor | float
    batch: int | None  # None if it was logged between two batches
    samples: float


class LoggedValues:
    def __init__(self) -> None:
        self.unread: list[Entry] = []
        self.totals: dict[str, float] = {}  # over this epoch: the sum of value times samples, and of samples
        self.samples: dict[str, float] = {}
        self.newest: dict[str, float] = {}  # each name's last batch, since the last row was written

    def add(self, name: str, value: object, batch: int | None, samples: float) -> None:
        self.unread.append(Entry(name, as_number(name, value), batch, samples))

    def read(self) -> None:
        """Fetch the waiting values from the device, and from every rank."""
        for entry in self.unread:
            entry.value = float(entry.value)
        entries = [entry for rank_entries in ranks.gather(self.unread) for entry in rank_entries]
        self.unread = []
        if ranks.COUNT > 1:  # in the order of the batches, so that the sums do not depend on when they are read
            entries.sort(key=lambda entry: -1 if entry.batch is None else entry.batch)

        last_batches: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self.totals[entry.name] = self.totals.get(entry.name, 0.0) + float(entry.value) * entry.samples
            self.samples[entry.name] = self.samples.get(entry.name, 0.0) + entry.samples
            if entry.batch is not None:
                last = last_batches[entry.name]
                if last and last[0].batch != entry.batch:
                    last.clear()
                last.append(entry)
        for name, last in last_batches.items():
            total = sum(float(entry.value) * entry.samples for entry in last)
            self.newest[name] = total / sum(entry.samples for entry in last)

    def take_newest(self) -> dict[str, float]:
        newest = self.newest
        self.newest = {}
        return newest

    def take_means(self) -> dict[str, float]:
        means = {name: total / self.samples[name] for name, total in self.totals.items()}
        self.totals = {}
        self.samples = {}
        return means

    def state_dict(self) -> dict[str, Any]:
        return {"totals": self.totals, "samples": self.samples, "newest": self.newest}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.unread = []
        self.totals = state["totals"]
        self.samples = state["samples"]
        self.newest = state["newest"]


def as_number(name: str, value: object) -> Tensor | float:
    """A tensor stays on its device, because reading it would make the host wait. The copy outlives `loss /= 2`."""
    if isinstance(value, Tensor) and value.numel() == 1:
        return value.detach().clone()
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        return float(value.item())
    if isinstance(value, Real):
        return float(value)
    what = f"has the shape {tuple(value.shape)}" if hasattr(value, "shape") else f"is a {type(value).__name__}"
    raise UserError(f"{name} must be one number, but {what}. Log its mean, or use run.log_images or run.log_histogram.")
