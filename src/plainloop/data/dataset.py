"""`data=dataset`: any torch Dataset, behind the same batches as the tensors."""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.data import ConcatDataset, DataLoader, Dataset, IterableDataset, default_collate
from tqdm import tqdm

from plainloop.data.source import Source, hash_bytes
from plainloop.data.spec import Spec
from plainloop.data.stores import Store
from plainloop.errors import UserError, suggest
from plainloop.settings import Task


def dataset(
    train: Any,
    task: Task,
    val: Any = None,
    test: Any = None,
    target: str = "target",
    group: str | None = None,
    collate: Any = None,
    workers: NonNegativeInt = 2,
) -> Source:
    parts = {name: part for name, part in {"train": train, "val": val, "test": test}.items() if part is not None}
    for name, part in parts.items():
        if not isinstance(part, IterableDataset) and (isinstance(part, str | dict) or not hasattr(part, "__len__")):
            raise UserError(f"data.{name} must be a Dataset with a length: add +data.{name}._target_=module.Class")
    reader = Reader(target, group, collate, task != "other")
    iterable = any(isinstance(part, IterableDataset) for part in parts.values())
    store = Iterated(list(parts.values()), reader) if iterable else Indexed(list(parts.values()), reader, workers)
    scan = list(tqdm(store.scan(), desc="Reading the dataset", unit="sample", leave=False, disable=None))
    if 0 in store.lengths:
        raise UserError(f"data.{list(parts)[store.lengths.index(0)]} has no samples. Check its settings.")
    hashes, targets, groups = (np.array(column, kind) for column, kind in zip(zip(*scan), (np.uint64, None, None)))
    stops = np.cumsum(store.lengths)
    given = {name: np.arange(a, b) for name, a, b in zip(list(parts)[1:], stops, stops[1:])}
    classes = None
    if task == "classification":
        if targets.dtype.kind not in "iu" or targets.ndim != 1 or targets.min() < 0:
            raise UserError("To classify, each target must be a class index from 0. For numbers, add loss=mse.")
        names = list(getattr(train, "classes", ()))
        classes = [str(name) for name in (names if len(names) > targets.max() else range(targets.max() + 1))]
    store.first_inputs = next(store.load([torch.arange(1)], ()))[0]
    notes = ["The dataset is iterable: it is not shuffled or split, and a run resumes at an epoch boundary"] * iterable
    return Source(store, targets, classes, given, groups if group else None, hashes=hashes, notes=notes)


def samples_of(dataset: Any) -> Iterator[Any]:
    """Plain iteration would run past a map-style dataset's length."""
    return iter(dataset) if isinstance(dataset, IterableDataset) else map(dataset.__getitem__, range(len(dataset)))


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
            return (
                next(iter(inputs.values())) if len(inputs) == 1 else inputs,
                sample.get(self.target),
                sample.get(self.group),
            )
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
        stream = None
        for i, rows in enumerate(batches):
            with own_randomness():
                reseed(seed, i)
                stream = stream or samples_of(
                    self.parts[np.searchsorted(np.cumsum(self.lengths), int(rows[0]), "right")]
                )
                samples = list(islice(stream, len(rows)))
            if samples:
                yield self.finish(*self.reader.batch(samples))
