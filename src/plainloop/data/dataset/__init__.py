"""`data=dataset`: any torch Dataset, behind the same batches as the tensors."""

from collections.abc import Callable
from operator import length_hint
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.utils.data import IterableDataset

from plainloop.base.errors import UserError
from plainloop.base.settings import IGNORE_INDEX, Task
from plainloop.data.dataset.samples import Reader
from plainloop.data.dataset.scan import collect, inspect_randomness, summaries_of
from plainloop.data.dataset.streams import Indexed, Iterated
from plainloop.data.pipeline.targets import Targets, element_classes, encode_targets
from plainloop.data.source import UNKNOWN, Source


def dataset(
    train: Any,
    task: Task,
    val: Any = None,
    test: Any = None,
    target: str = "target",
    group: str | None = None,
    collate: Callable[[list[Any]], Any] | None = None,
    workers: NonNegativeInt = 2,
    ignore_index: int = IGNORE_INDEX,
    train_clean: Any = None,
    read_all: bool = False,
) -> Source:
    parts = {name: part for name, part in {"train": train, "val": val, "test": test}.items() if part is not None}
    for name, part in parts.items():
        has_length = hasattr(part, "__len__") and not isinstance(part, str | dict)
        if not has_length and not isinstance(part, IterableDataset):
            raise UserError(f"data.{name} must be a Dataset with a length: add +data.{name}._target_=module.Class")

    reader = Reader(target, group, collate, needs_targets=task != "other")
    if task == "classification":
        reader.ignore_index = ignore_index
    if train_clean is not None and length_hint(train_clean, -1) != length_hint(train):
        raise UserError("data.train_clean must be a Dataset with the samples of data.train, in the same order.")

    notes = []
    store: Indexed | Iterated
    if any(isinstance(part, IterableDataset) for part in parts.values()):
        store = Iterated(list(parts.values()), reader)
        scan = collect(store.scan())
        notes.append("The dataset is iterable: it is not shuffled or split, and a run resumes at an epoch boundary")
    else:
        store = Indexed(list(parts.values()), train_clean, reader, workers)
        scan = collect(summaries_of(store, list(parts.values()), reader.needs_targets, read_all or bool(group)))
        inspect_randomness(store, has_clean=train_clean is not None)
    hashes = np.array(scan.hashes, np.uint64)
    if UNKNOWN in hashes:
        store.late_hashes = hashes.copy()
        notes.append(
            f"Only {np.count_nonzero(hashes):,} of {len(hashes):,} samples were read before training, so a change to "
            "another goes unseen. data.read_all=true reads them all"
        )

    given = {}
    start = 0
    for name, length in zip(parts, store.lengths):
        if length == 0:
            raise UserError(f"data.{name} has no samples. Check its settings.")
        if name != "train":
            given[name] = np.arange(start, start + length)
        start += length

    _, first_targets = next(store.load([torch.arange(1)], seed=()))
    shape = list(first_targets.shape[1:]) if isinstance(first_targets, Tensor) else []
    if task == "classification":
        targets = class_targets(scan.targets, shape, names=[str(name) for name in getattr(train, "classes", ())])
    else:
        targets = encode_targets(scan.targets, None, task, ignore_index)
        targets.shape = shape
    return Source(
        inputs=store,
        targets=targets,
        given=given,
        groups=np.array(scan.groups) if group else None,
        hashes=hashes,
        notes=notes,
    )


def class_targets(values: np.ndarray, shape: list[int], names: list[str]) -> Targets:
    """`values` are the summaries' targets, and `names` the Dataset's own `classes`."""
    if values.ndim > 1:
        lowest, highest, _ = values.T
        if len(shape) == 3 and shape[0] == 1:  # a mask with one channel
            shape = shape[1:]
        return Targets(values, element_classes(lowest.min(), highest.max(), names), shape)
    if values.dtype.kind not in "iu" or values.min() < 0:
        raise UserError("To classify, each target must be a class index from 0. For numbers, add loss=mse.")
    if len(names) <= values.max():
        names = [str(label) for label in range(values.max() + 1)]
    return Targets(values.astype(np.int64), names)
