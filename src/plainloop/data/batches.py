"""Minibatches of one split."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from plainloop.data.spec import Normalize, Spec
from plainloop.data.stores import Store
from plainloop.metrics import Metric

Batch = tuple[Any, Tensor]


@dataclass
class Batches:
    store: Store
    rows: np.ndarray
    batch_size: int
    spec: Spec
    where: torch.device
    seed: int | None = None  # shuffles; None keeps the order
    augment: Callable[[Tensor, Tensor], Batch] | None = None

    def __post_init__(self) -> None:
        self.normalize = Normalize(self.spec).to(self.where)
        full, rest = divmod(len(self.rows), self.batch_size)
        self.sizes = [self.batch_size] * full + [rest] * bool(rest)
        if rest == 1 and full:  # batch norm cannot take one sample, so it joins the batch before
            self.sizes[-2:] = [self.batch_size + 1]

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Batch]:
        return self.epoch(0)

    def epoch(self, epoch: int, start: int = 0) -> Iterator[Batch]:
        """Raw batches. Their order depends only on the seed and the epoch, so a resumed run can skip to `start`."""
        seed = () if self.seed is None else (self.seed, epoch)
        rows = np.random.RandomState(seed).permutation(self.rows) if seed else self.rows
        return self.store.load(torch.from_numpy(rows).to(self.store.where).split(self.sizes)[start:], seed)

    def steps(self, epoch: int, start: int, accumulate: int) -> Iterator[list[tuple[Batch, float]]]:
        """The minibatches of each optimizer step, with each one's share of the step's samples."""
        batches = self.epoch(epoch, start)
        while step := list(islice(batches, accumulate)):
            samples = sum(len(targets) for _, targets in step)
            yield [(batch, len(batch[1]) / samples) for batch in step]

    def prepare(self, inputs: Any, targets: Tensor) -> Batch:
        if self.augment:
            inputs, targets = self.augment(inputs, targets)
        return self.normalize(inputs), targets

    def in_order(self) -> "Batches":
        """The same samples for scoring: not shuffled, not augmented."""
        return replace(self, seed=None, augment=None)

    def examples(self) -> list[tuple[Tensor, str]]:
        """A few raw samples with their labels; images as bytes."""
        (inputs, targets), spec = next(iter(self)), self.spec
        inputs = (inputs * (255 / spec.white)).byte() if spec.white else inputs
        labels = [spec.classes[y] if spec.classes else str(y) for y in spec.in_target_units(targets.cpu()).tolist()]
        return list(zip(inputs[:16].cpu(), labels))


@dataclass
class Data:
    train: Batches
    val: Batches  # empty, and so false, without a validation split
    test: Batches
    metrics: dict[str, Metric]
    fingerprints: dict[str, str]
    notes: list[str]
