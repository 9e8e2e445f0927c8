"""Where samples are kept. A store's `load` turns batches of row numbers into (inputs, targets)."""

import math
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

IN_MEMORY_BYTES = 2**28


class Mapped:
    """A large .npy file. Each read maps it anew, so that the pages read do not add up in this process."""

    def __init__(self, path: Path, view: Any = None) -> None:
        array = np.load(path, mmap_mode="r")
        self.layout: Any = array.dtype, "r", array.offset, array.shape, "F" if array.flags.fnc else "C"
        self.view = view or (lambda rows: rows)
        self.file = path.open("rb")  # stays readable if the path is replaced
        weakref.finalize(self, self.file.close)

    def __len__(self) -> int:
        return self.layout[3][0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.view(np.array(np.memmap(self.file, *self.layout)[rows]))


def open_array(path: Path, view: Any = None) -> Any:
    """A .npy file in memory if it is small, else mapped. `view` converts rows as they are read."""
    mapped = Mapped(path, view)
    return mapped[:] if path.stat().st_size <= IN_MEMORY_BYTES else mapped


class Store:
    resumable = True  # whether an epoch can start at any batch

    def __init__(self, inputs: Any, targets: Any) -> None:
        self.inputs = torch.from_numpy(inputs) if isinstance(inputs, np.ndarray) else inputs
        self.targets = torch.as_tensor(targets)
        self.where = self.targets.device

    @property
    def values(self) -> float:
        """How many input values it holds in memory; infinite for inputs that are read on demand."""
        return self.inputs.numel() if isinstance(self.inputs, Tensor) else math.inf

    def to(self, device: Any) -> "Store":
        """This store on the device if it fits there, so that no batch is copied from the host."""
        if isinstance(self.inputs, Tensor) and device.has_room_for(self.inputs.nbytes):
            return Store(*device.move((self.inputs, self.targets)))
        return self

    def load(self, batches: Sequence[Tensor], seed: tuple[int, ...]) -> Iterator[tuple[Any, Tensor]]:
        for rows in batches:
            if isinstance(self.inputs, Tensor):
                yield self.inputs.index_select(0, rows), self.targets.index_select(0, rows)
            else:
                yield torch.from_numpy(self.inputs[rows.numpy()]), self.targets[rows]
