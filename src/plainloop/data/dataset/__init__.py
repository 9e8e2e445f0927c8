"""`data=dataset`: any torch Dataset, behind the same batches as the tensors."""

from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch.utils.data import IterableDataset
from tqdm import tqdm

from plainloop.base.errors import UserError
from plainloop.base.settings import Task
from plainloop.data.dataset.samples import Reader
from plainloop.data.dataset.streams import Indexed, Iterated
from plainloop.data.source import Source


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
