"""Read a Dataset before training, to split and fingerprint it: all of it, or of a large one, a few samples."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
from tqdm import tqdm

from plainloop.base.errors import UserError
from plainloop.data.dataset.samples import Summary
from plainloop.data.dataset.streams import Indexed
from plainloop.data.source import UNKNOWN

READ_WHOLE = 5_000  # a Dataset of up to this many samples is always read whole
SAMPLED = 128  # the samples that are read of a larger one
TRIED = 64  # the samples that are drawn twice, to see whether they are random
WATCHED = 8  # of each Dataset, the samples that are read again at each checkpoint


@dataclass
class Scan:
    hashes: list[int] = field(default_factory=list)
    groups: list[Any] = field(default_factory=list)
    targets: np.ndarray = field(default_factory=lambda: np.empty(0))


def collect(summaries: Iterator[Summary]) -> Scan:
    scan = Scan()

    def each_target() -> Iterator[np.ndarray]:
        for summary in tqdm(summaries, desc="Reading the dataset", unit="sample", leave=False, disable=None):
            scan.hashes.append(summary.inputs_hash)
            scan.groups.append(summary.group)
            yield summary.target

    targets = each_target()
    first = next(targets, None)
    if first is not None and first.ndim > 0:  # these may be masks, too large to keep in a list as well
        scan.targets = np.fromiter(chain([first], targets), np.dtype((first.dtype, first.shape)))
    elif first is not None:
        scan.targets = np.array([first, *targets])
    return scan


def summaries_of(store: Indexed, parts: list[Any], needs_targets: bool, read_all: bool) -> Iterator[Summary]:
    """One for each sample. That of a sample which is not read has an UNKNOWN hash, and its label from `.targets`."""
    for part, rows in zip(parts, _row_ranges(store)):
        labels = _labels_of(part) if needs_targets else np.zeros(len(rows), int)
        if read_all or len(rows) <= READ_WHOLE or labels is None:
            yield from store.summaries(rows)
            continue
        sampled_rows = _spread(rows, SAMPLED)
        sampled = dict(zip(sampled_rows, list(store.summaries(sampled_rows))))
        if not all(np.array_equal(summary.target, labels[row - rows.start]) for row, summary in sampled.items()):
            yield from store.summaries(rows)  # as with a target_transform
            continue
        for row, label in zip(rows, labels):
            yield sampled.get(row) or Summary(UNKNOWN, label, group=None)


def inspect_randomness(store: Indexed, has_clean: bool) -> None:
    """Set `store.is_random`, and choose the rows that will show whether the data changes."""
    ranges = _row_ranges(store)
    rows = _spread(ranges[0], TRIED)
    first = list(store.summaries(rows))
    second = list(store.summaries(rows, seed=()))
    store.is_random = any(one.digest != other.digest for one, other in zip(first, second))
    store.watch([row for rows in ranges for row in _spread(rows, WATCHED)])
    if not has_clean:
        return
    for clean, trained in zip(first, list(store.summaries(rows, seed=(0,)))):
        if clean.target.ndim == 0 and clean.target != trained.target:  # a mask moves with its image, so it may differ
            raise UserError("data.train_clean has other labels than data.train. Give the same samples, in one order.")


def _labels_of(dataset: Any) -> np.ndarray | None:
    labels = getattr(dataset, "targets", None)
    if not hasattr(labels, "__len__") or labels is None or len(labels) != len(dataset):
        return None
    try:
        return np.asarray(labels)
    except ValueError:  # they have several shapes
        return None


def _row_ranges(store: Indexed) -> list[range]:
    ends = np.cumsum(store.lengths).tolist()
    return [range(end - length, end) for end, length in zip(ends, store.lengths)]


def _spread(rows: range, count: int) -> list[int]:
    """Evenly spaced, from the first to the last."""
    return np.linspace(rows.start, rows.stop - 1, min(count, len(rows))).round().astype(int).tolist()
