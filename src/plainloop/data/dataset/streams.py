"""Stores that draw their samples from a Dataset, with randomness that a resumed run repeats."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import ConcatDataset, DataLoader, Dataset

from plainloop.base.errors import UserError
from plainloop.data.dataset.samples import Reader, samples_of
from plainloop.data.pipeline.stores import Store
from plainloop.data.source import hash_bytes
from plainloop.data.spec import Spec


@contextmanager
def own_randomness() -> Iterator[None]:
    """Without workers, samples are drawn in this process, whose generators belong to dropout."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def reseed(*key: Any) -> None:
    seed = hash_bytes(repr(key).encode()) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


class Streamed(Store):
    lengths: list[int]
    first_inputs: Any

    def __init__(self, reader: Reader) -> None:
        self.inputs, self.reader, self.where = None, reader, torch.device("cpu")
        self.spec: Spec | None = None

    def __len__(self) -> int:
        return sum(self.lengths)

    @property
    def sample(self) -> np.ndarray:
        return tree_leaves(self.first_inputs)[0][0].numpy()

    def with_spec(self, spec: Spec) -> "Streamed":
        self.spec, spec.several_inputs = spec, not isinstance(self.first_inputs, Tensor)
        return self

    def finish(self, inputs: Any, targets: Tensor) -> tuple[Any, Tensor]:
        if self.spec and self.spec.task != "other":
            targets = torch.as_tensor(self.spec.standardised(targets.numpy()))
            targets = targets.long() if self.spec.classes else targets.float().reshape(len(targets), -1)
        return inputs, targets


class Indexed(Streamed):
    """Each sample is drawn under a seed made of the run's seed, the epoch and its index, in any worker."""

    def __init__(self, parts: list[Any], reader: Reader, workers: int) -> None:
        super().__init__(reader)
        self.lengths = [len(part) for part in parts]
        self.plan: list[Any] = []  # the loader's sampler; refilling it keeps the workers alive between epochs
        self.loader = DataLoader(
            Fetch(ConcatDataset(parts), reader),
            batch_size=None,
            sampler=self.plan,
            collate_fn=_as_it_is,
            num_workers=workers,
            persistent_workers=workers > 0,
            worker_init_fn=_leave_group,
            generator=torch.Generator(),  # or starting an epoch would draw from dropout's generator
        )

    def _run(self, plan: list[Any]) -> Iterator[Any]:
        self.plan[:] = plan
        for result in self.loader:
            if isinstance(result, UserError):
                raise result
            yield result

    def scan(self) -> Iterator[Any]:
        return chain.from_iterable(self._run([(None, range(len(self))[i : i + 256]) for i in range(0, len(self), 256)]))

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...]) -> Iterator[tuple[Any, Tensor]]:
        return (self.finish(*batch) for batch in self._run([(seed, rows.tolist()) for rows in batches]))


@dataclass
class Fetch(Dataset):
    samples: Any
    reader: Reader

    def __getitem__(self, key: tuple[Any, Sequence[int]]) -> Any:
        seed, rows = key
        with own_randomness():
            samples = []
            for row in rows:
                reseed(seed, None if seed is None else row)  # a scan treats all alike, so that copies stay equal
                samples.append(self.samples[row])
            try:
                return [*map(self.reader.summary, samples)] if seed is None else self.reader.batch(samples)
            except UserError as error:
                return error  # raised here, it would arrive wrapped in the worker's traceback


def _as_it_is(batch: Any) -> Any:
    return batch


def _leave_group(_: int) -> None:
    """Ctrl-C must reach only the training process, which needs its workers to finish the step."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()


class Iterated(Streamed):
    """Read in this process: several workers would each repeat the whole stream."""

    resumable = False

    def __init__(self, parts: list[Any], reader: Reader) -> None:
        super().__init__(reader)
        self.parts, self.lengths = parts, []

    def scan(self) -> Iterator[Any]:
        for part in self.parts:
            self.lengths.append(0)
            for sample in samples_of(part):
                self.lengths[-1] += 1
                yield self.reader.summary(sample)

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...]) -> Iterator[tuple[Any, Tensor]]:
        part = self.parts[np.searchsorted(np.cumsum(self.lengths), int(batches[0][0]), "right")]
        stream = None
        for i, rows in enumerate(batches):
            with own_randomness():
                reseed(seed, i)
                stream = stream or samples_of(part)
                samples = list(islice(stream, len(rows)))
            if samples:
                yield self.finish(*self.reader.batch(samples))
