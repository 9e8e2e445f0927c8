"""Take a Dataset's samples apart, and stack them into batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import IterableDataset, default_collate

from plainloop.base.errors import UserError, suggest
from plainloop.data.source import hash_bytes


def samples_of(dataset: Any) -> Iterator[Any]:
    """Plain iteration would run past a map-style dataset's length."""
    return iter(dataset) if isinstance(dataset, IterableDataset) else map(dataset.__getitem__, range(len(dataset)))


@dataclass
class Reader:
    """Takes samples apart. A tuple ends with its target; a dict has it under `target`."""

    target: str
    group: str | None
    collate: Callable[[list[Any]], Any] | None
    needs_targets: bool

    def split(self, sample: Any) -> tuple[Any, Any, Any]:
        if isinstance(sample, dict):
            for key in {self.group, self.target} - {None, *sample} if self.needs_targets else ():
                raise UserError(
                    f"A sample has no key {key!r}. Set data.target or data.group. {suggest(str(key), sample)}"
                )
            inputs = {key: value for key, value in sample.items() if key not in (self.target, self.group)}
            only = next(iter(inputs.values())) if len(inputs) == 1 else inputs
            return only, sample.get(self.target), sample.get(self.group)
        if self.group:
            raise UserError("data.group names a key of each sample, so the dataset must return dicts.")
        if isinstance(sample, tuple | list) and len(sample) > 1:
            return sample[0] if len(sample) == 2 else tuple(sample[:-1]), sample[-1], None
        if self.needs_targets:
            raise UserError("Each sample must be (input, target), or a dict with the key data.target.")
        return sample[0] if isinstance(sample, tuple | list) else sample, None, None

    def batch(self, samples: list[Any]) -> tuple[Any, Tensor]:
        try:
            batch = (self.collate or default_collate)(samples)
        except (TypeError, RuntimeError) as error:
            if self.collate:
                raise
            raise UserError(
                f"Samples cannot be stacked: {error}. Return tensors of one shape, or set data.collate."
            ) from None
        inputs, targets, _ = self.split(batch)
        inputs = tree_map_only(Tensor, lambda t: t.float() if t.dtype == torch.float64 else t, inputs)
        return inputs, torch.zeros(len(samples)) if targets is None else targets

    def summary(self, sample: Any) -> tuple[int, Any, Any]:
        inputs, target, group = self.split(sample)
        leaves = tree_leaves(inputs if self.needs_targets else (inputs, target))
        digest = hash_bytes(b"".join(np.asarray(leaf).tobytes() for leaf in leaves if leaf is not None))
        return digest, np.asarray(target) if self.needs_targets else 0, np.asarray(group).item()
