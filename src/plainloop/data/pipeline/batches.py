"""Minibatches of one split."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from plainloop.base import ranks
from plainloop.data.pipeline.stores import Store
from plainloop.data.spec import Normalize, Spec
from plainloop.metrics import Metric

Batch = tuple[Any, Tensor]


@dataclass
class Batches:
    store: Store
    rows: np.ndarray
    batch_size: int
    spec: Spec
    where: torch.device
    seed: int = 0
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
        """Raw batches for scoring. Ranks take turns, so that each batch is the one a single process would score."""
        return self.store.load(self._split(self.rows)[ranks.RANK :: ranks.COUNT], ())

    def steps(self, epoch: int, start: int, accumulate: int) -> Iterator[list[tuple[Batch, float, float]]]:
        """For each optimizer step, its minibatches: (raw batch, share of the gradient, samples that it counts for).

        The order depends only on the seed and the epoch, so a resumed run can skip to the batch `start`.
        """
        order = self._split(np.random.RandomState((self.seed, epoch)).permutation(self.rows))[start:]
        mine = [_part_for_this_rank(rows) for rows in order]
        loaded = zip(self.store.load([rows for rows, _ in mine], (self.seed, epoch)), (count for _, count in mine))
        for first in range(start, len(self), accumulate):
            per_rank = sum(self.sizes[first : first + accumulate]) / ranks.COUNT
            if step := [(batch, count / per_rank, count) for batch, count in islice(loaded, accumulate)]:
                yield step

    def first(self) -> Batch:
        return next(self.store.load(self._split(self.rows)[:1], ()))

    def _split(self, rows: np.ndarray) -> Sequence[Tensor]:
        return torch.from_numpy(rows).to(self.store.where).split(self.sizes)

    def prepare(self, inputs: Any, targets: Tensor) -> Batch:
        if self.augment:
            inputs, targets = self.augment(inputs, targets)
        return self.normalize(inputs), targets

    def unaugmented(self) -> "Batches":
        return replace(self, augment=None)

    @torch.no_grad()
    def through(self, function: Callable[[Tensor], Tensor]) -> "Batches":
        """The same batches, with `function` applied to each prepared input now, once and for all."""
        if not self:
            return self
        raw = tqdm(self.store.load(self._split(self.rows), ()), "Computing features", len(self), False, disable=None)
        inputs, targets = zip(*((function(self.normalize(x.to(self.where))), y.to(self.where)) for x, y in raw))
        store = Store(torch.cat(inputs), torch.cat(targets))
        return replace(self, store=store, rows=np.arange(len(self.rows)), spec=replace(self.spec, mean=None))

    def examples(self) -> list[tuple[Tensor, str]]:
        """A few raw samples with their labels; images as bytes."""
        (inputs, targets), spec = self.first(), self.spec
        inputs = (inputs * (255 / spec.white)).byte() if spec.white else inputs
        labels = [spec.classes[y] if spec.classes else str(y) for y in spec.in_target_units(targets.cpu()).tolist()]
        return list(zip(inputs[:16].cpu(), labels))


def _part_for_this_rank(rows: Tensor) -> tuple[Tensor, float]:
    if ranks.COUNT == 1 or len(rows) < 2 * ranks.COUNT:  # too few to divide: each rank computes the same gradient
        return rows, rows.shape[0] / ranks.COUNT
    part = rows.tensor_split(ranks.COUNT)[ranks.RANK]
    return part, len(part)


@dataclass
class Data:
    train: Batches
    val: Batches  # empty, and so false, without a validation split
    test: Batches
    metrics: dict[str, Metric]
    fingerprints: dict[str, str]
    notes: list[str]
    examples: Callable[[], list[tuple[Tensor, str]]]
