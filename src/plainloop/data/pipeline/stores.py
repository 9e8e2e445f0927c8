"""Where samples are kept. A store's `load` turns batches of row numbers into (inputs, targets)."""

import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from plainloop.base.nested import to_float32
from plainloop.data.spec import Spec

IN_MEMORY_BYTES = 2**28
Pair = tuple[Any, Tensor]  # inputs and targets. Inputs are a tensor, or from a Dataset also a tuple or dict of them
Convert = Callable[[np.ndarray], np.ndarray]


class Mapped:
    """A large .npy file. Each read maps it anew, so that the pages read do not add up in this process."""

    def __init__(self, path: Path, convert: Convert | None = None) -> None:
        array = np.load(path, mmap_mode="r")
        self.dtype = array.dtype
        self.offset = array.offset
        self.shape = array.shape
        self.order: Literal["F", "C"] = "F" if array.flags.fnc else "C"
        self.convert = convert
        self.file = path.open("rb")  # stays readable if the path is replaced
        weakref.finalize(self, self.file.close)
        self.written = os.fstat(self.file.fileno()).st_mtime_ns

    def has_changed(self) -> bool:
        """np.save writes over a file, rather than replacing it."""
        return os.fstat(self.file.fileno()).st_mtime_ns != self.written

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        on_disk = np.memmap(self.file, self.dtype, "r", self.offset, self.shape, self.order)
        values = np.array(on_disk[rows])
        return self.convert(values) if self.convert else values


def open_array(path: Path, convert: Convert | None = None) -> np.ndarray | Mapped:
    """A .npy file in memory if it is small, else mapped. `convert` is applied to rows as they are read."""
    mapped = Mapped(path, convert)
    if path.stat().st_size <= IN_MEMORY_BYTES:
        return mapped[:]
    return mapped


class Store(ABC):
    where = torch.device("cpu")
    indexed = True  # false for a stream, which can only be read from its start

    @abstractmethod
    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...], start: int = 0) -> Iterator[Pair]:
        """The batches from number `start` on. `seed` decides what a Dataset draws at random."""


class TensorStore(Store):
    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        self.inputs = inputs
        self.targets = targets
        self.where = targets.device

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...], start: int = 0) -> Iterator[Pair]:
        for rows in batches[start:]:
            yield self.inputs.index_select(0, rows), self.targets.index_select(0, rows)


class ArrayStore(Store):
    """For inputs that stay on disk, or targets that are too large to convert all at once."""

    def __init__(self, inputs: np.ndarray | Mapped, targets: np.ndarray, spec: Spec) -> None:
        self.inputs = inputs
        self.targets = targets
        self.spec = spec

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...], start: int = 0) -> Iterator[Pair]:
        for rows in batches[start:]:
            targets = self.spec.as_trained(self.targets[rows.numpy()])
            yield torch.from_numpy(self.inputs[rows.numpy()]), torch.from_numpy(targets)


class DatasetStore(Store):
    """Draws its samples from torch Datasets, which prepare their own inputs. See data/dataset/streams.py."""

    lengths: list[int]  # of each Dataset
    spec: Spec | None = None  # once it is set, targets come as the task needs them
    is_random = False  # whether the training Dataset's samples are random even when they are scored
    late_hashes: np.ndarray | None = None  # where not all samples were read at the start: filled in as they are read

    def has_changed(self) -> bool:
        return False

    def __len__(self) -> int:
        return sum(self.lengths)

    def for_task(self, targets: Tensor) -> Tensor:
        if self.spec is None or self.spec.task == "other":
            return to_float32(targets)
        if self.spec.task == "classification":
            is_mask_with_channel = targets.ndim == 4 and targets.shape[1] == 1
            return targets[:, 0].long() if is_mask_with_channel else targets.long()
        standardised = torch.as_tensor(self.spec.as_trained(targets.numpy()))
        return standardised.float().reshape(len(targets), -1)
