"""The batches of one split: on the device, normalised and, in training, shuffled and augmented."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from plainloop.base import ranks
from plainloop.base.nested import has_channels_last, map_tensors, to_device
from plainloop.data.pipeline.stores import Pair, Store, TensorStore
from plainloop.data.spec import Spec
from plainloop.metrics import Metric

Augmentation = Callable[[Tensor, Tensor], Pair]
VALUES_AT_ONCE = 2**19


@dataclass(slots=True)
class TrainingBatch:
    inputs: Any
    targets: Tensor
    samples: float  # how many of the batch's samples this rank accounts for
    step_share: float  # that, as a share of this rank's samples in the optimizer step
    rank_share: float  # those, as a share of all ranks' samples in the step
    starts_step: bool
    ends_step: bool


@dataclass
class Split:
    """`for inputs, targets in split` gives all of it in order, without augmentation. `len` counts batches."""

    store: Store
    rows: np.ndarray
    batch_size: int
    spec: Spec
    where: torch.device
    normalize: Callable[[Any], Any] | None  # None for features, which are ready for the model
    metrics: dict[str, Metric] = field(default_factory=dict)
    augment: Augmentation | None = None
    seed: int = 0
    report: Callable[[Tensor, Tensor], None] | None = None  # is given each batch's predictions and targets

    def __post_init__(self) -> None:
        self.shuffler = np.random.RandomState()
        self.is_on_device = self.store.where.type == self.where.type
        self.needs_contiguous_images = self.spec.images and not has_channels_last(self.where)
        full_batches, rest = divmod(len(self.rows), self.batch_size)
        self.sizes = [self.batch_size] * full_batches
        if rest == 1 and full_batches:
            self.sizes[-1] += 1  # batch norm cannot take one sample, so it joins the batch before
        elif rest:
            self.sizes.append(rest)

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[Pair]:
        return self._load(self._row_batches(self.rows))

    def for_this_rank(self) -> Iterator[Pair]:
        """Ranks take turns, so that each batch is the one that a single process would score."""
        return self._load(self._row_batches(self.rows)[ranks.RANK :: ranks.COUNT])

    def training_pass(self, number: int, start: int, accumulate: int) -> Iterator[TrainingBatch]:
        """The order depends only on the seed and the pass's number, so a resumed run can go to the batch `start`."""
        seed = (self.seed, number)
        self.shuffler.seed(seed)
        row_batches = self._row_batches(self.shuffler.permutation(self.rows))
        if ranks.COUNT > 1:
            row_batches = [rows_for_this_rank(rows) for rows in row_batches]
        own_sizes = [rows.shape[0] for rows in row_batches]
        samples = [own if is_divided(size) else size / ranks.COUNT for own, size in zip(own_sizes, self.sizes)]

        for index, (inputs, targets) in enumerate(self._load(row_batches, seed, start, self.augment), start):
            first_of_step = index - index % accumulate
            end_of_step = min(first_of_step + accumulate, len(samples))
            samples_in_step = sum(samples[first_of_step:end_of_step])
            yield TrainingBatch(
                inputs=inputs,
                targets=targets,
                samples=samples[index],
                step_share=samples[index] / samples_in_step,
                rank_share=samples_in_step / sum(self.sizes[first_of_step:end_of_step]),
                starts_step=index == first_of_step,
                ends_step=index == end_of_step - 1,
            )

    def first(self) -> Pair:
        return next(self._load(self._row_batches(self.rows)[:1]))

    def _row_batches(self, rows: np.ndarray) -> Sequence[Tensor]:
        return torch.from_numpy(rows).to(self.store.where).split(self.sizes)

    def _load(
        self, batches: Sequence[Tensor], seed: tuple[int, ...] = (), start: int = 0, augment: Augmentation | None = None
    ) -> Iterator[Pair]:
        if isinstance(self.store, TensorStore) and augment is None:
            return self._load_several_at_once(self.store, batches, start)
        return (self._prepare(inputs, targets, augment) for inputs, targets in self.store.load(batches, seed, start))

    def _load_several_at_once(self, store: TensorStore, batches: Sequence[Tensor], start: int) -> Iterator[Pair]:
        """Gathering and normalising a small batch is mostly the overhead of calling torch, which they then share."""
        values_per_batch = self.batch_size * (store.inputs[0].numel() + store.targets[0].numel())
        count = max(1, VALUES_AT_ONCE // values_per_batch)
        for first in range(start - start % count, len(batches), count):
            group = batches[first : first + count]
            inputs, targets = next(store.load([torch.cat(list(group))], seed=()))
            inputs, targets = self._prepare(inputs, targets, augment=None)
            sizes = [rows.shape[0] for rows in group]
            # Unlike those of `split`, these parts may be changed in place as if each were a tensor of its own.
            pairs = list(zip(inputs.unsafe_split_with_sizes(sizes), targets.unsafe_split_with_sizes(sizes)))
            yield from pairs[max(0, start - first) :]

    def _prepare(self, inputs: Any, targets: Tensor, augment: Augmentation | None) -> Pair:
        if not self.is_on_device:
            inputs, targets = to_device((inputs, targets), self.where)
        if self.spec.per_element:
            targets = targets.long()  # they are stored in fewer bytes
        if augment:
            inputs, targets = augment(inputs, targets)
        if self.normalize:
            inputs = self.normalize(inputs)
        if self.needs_contiguous_images:
            inputs = map_tensors(lambda tensor: tensor.clone(memory_format=torch.contiguous_format), inputs)
        return inputs, targets

    @torch.no_grad()
    def precomputed(self, function: Callable[[Tensor], Tensor]) -> "Split":
        """The same split, with `function` applied to each input now, once and for all."""
        if not self:
            return self
        all_inputs = []
        all_targets = []
        for inputs, targets in tqdm(self, desc="Computing features", leave=False, disable=None):
            all_inputs.append(function(inputs))
            all_targets.append(targets)
        store = TensorStore(torch.cat(all_inputs), torch.cat(all_targets))
        return replace(self, store=store, rows=np.arange(len(self.rows)), normalize=None)


def is_divided(batch_size: int) -> bool:
    """A batch too small to give each rank two samples goes to every rank whole."""
    return ranks.COUNT > 1 and batch_size >= 2 * ranks.COUNT


def rows_for_this_rank(rows: Tensor) -> Tensor:
    if is_divided(rows.shape[0]):
        return rows.tensor_split(ranks.COUNT)[ranks.RANK]
    return rows


@dataclass
class Data:
    train: Split
    val: Split  # empty, and so false, without a validation split
    test: Split
    spec: Spec
    fingerprints: dict[str, str]
    notes: list[str]
    split_notes: list[str]  # where a split is not as it was asked for
    require_sound: Callable[[], None]  # raises if the data has changed, or has turned out to hold copies
    examples: Callable[[], list[tuple[Tensor, str]]]  # a few raw training samples with their labels
