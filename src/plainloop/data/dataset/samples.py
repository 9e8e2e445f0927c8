"""Take a Dataset's samples apart, and stack them into batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import IterableDataset, default_collate

from plainloop.base.errors import UserError, suggest
from plainloop.base.nested import leaves, to_float32
from plainloop.data.pipeline.targets import label_range
from plainloop.data.source import hash_bytes


def samples_of(dataset: Any) -> Iterator[Any]:
    if isinstance(dataset, IterableDataset):
        return iter(dataset)
    return (dataset[index] for index in range(len(dataset)))  # plain iteration would run past the length


@dataclass
class Sample:
    """One sample, or a batch of them."""

    inputs: Any
    target: Any = None
    group: Any = None


@dataclass(slots=True)
class Summary:
    """What is kept of each sample, in order to split and fingerprint the dataset."""

    inputs_hash: int
    target: np.ndarray  # for a label per token or pixel: the lowest, the highest, and a hash of them all
    group: Any

    @property
    def digest(self) -> int:
        return self.inputs_hash ^ hash_of(self.target)


@dataclass
class Reader:
    """Takes samples apart. A tuple ends with its target; a dict has it under `target`."""

    target: str
    group: str | None
    collate: Callable[[list[Any]], Any] | None
    needs_targets: bool
    ignore_index: int | None = None  # given when the targets are classes

    def split(self, sample: Any) -> Sample:
        if isinstance(sample, dict):
            return self._split_dict(sample)
        if self.group:
            raise UserError("data.group names a key of each sample, so the dataset must return dicts.")
        parts = list(sample) if isinstance(sample, tuple | list) else [sample]
        if len(parts) == 2:
            return Sample(inputs=parts[0], target=parts[1])
        if len(parts) > 2:
            return Sample(inputs=tuple(parts[:-1]), target=parts[-1])
        if self.needs_targets:
            raise UserError(
                "Each sample must be (input, target), or a dict with the key data.target. "
                "For work without labels, use a loss whose task is 'other', or loss=none."
            )
        return Sample(inputs=parts[0])

    def _split_dict(self, sample: dict[str, Any]) -> Sample:
        for key in (self.target, self.group):
            if self.needs_targets and key is not None and key not in sample:
                raise UserError(f"A sample has no key {key!r}. Set data.target or data.group. {suggest(key, sample)}")
        inputs = {key: value for key, value in sample.items() if key not in (self.target, self.group)}
        return Sample(
            inputs=next(iter(inputs.values())) if len(inputs) == 1 else inputs,
            target=sample.get(self.target),
            group=sample.get(self.group) if self.group else None,
        )

    def batch(self, samples: list[Any]) -> tuple[Any, Tensor]:
        batch = self.split(self._stack(samples))
        inputs = to_float32(batch.inputs)
        if batch.target is None:
            return inputs, torch.zeros(len(samples))
        return inputs, batch.target

    def _stack(self, samples: list[Any]) -> Any:
        if self.collate:
            return self.collate(samples)
        try:
            return default_collate(samples)
        except (TypeError, RuntimeError) as error:
            mend = "Return tensors of one shape, or set data.collate."
            raise UserError(f"Samples cannot be stacked: {error}. {mend}") from None

    def summary(self, raw: Any) -> Summary:
        sample = self.split(raw)
        group = np.asarray(sample.group).item()
        if not self.needs_targets:
            return Summary(hash_of((sample.inputs, sample.target)), np.asarray(0), group)
        target = np.asarray(sample.target)
        if self.ignore_index is not None and target.ndim > 0:
            lowest, highest = label_range(target, self.ignore_index)
            target = np.array([lowest, highest, hash_of(target) // 2])  # halved to fit a signed integer
        return Summary(hash_of(sample.inputs), target, group)


def hash_of(value: Any) -> int:
    return hash_bytes(b"".join(np.asarray(leaf).tobytes() for leaf in leaves(value) if leaf is not None))
