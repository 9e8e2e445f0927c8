"""From a source to splits and preprocessing. Whatever is fitted sees the training split alone."""

import copy
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import torch

from plainloop.base.errors import UserError
from plainloop.base.nested import leaves
from plainloop.base.settings import IGNORE_INDEX, Splitting, Task
from plainloop.data.pipeline.splits import split, units_of
from plainloop.data.pipeline.stores import DatasetStore, FileStore, Mapped, Store, TensorStore
from plainloop.data.pipeline.targets import NO_LABELS, Targets, encode_targets, strata_of
from plainloop.data.source import Rows, Source, chunks, hash_rows
from plainloop.data.spec import Spec

Inputs = np.ndarray | Mapped | DatasetStore


@dataclass
class Prepared:
    inputs: Inputs
    targets: np.ndarray  # numbers are still in their own units
    rows: dict[str, np.ndarray]  # of "train", "val" and "test"
    spec: Spec
    fingerprints: dict[str, str]
    notes: list[str]
    names: Sequence[str] | np.ndarray | None

    def store(self, spec: Spec) -> Store:
        """The raw inputs, with the targets as a run with this `spec` trains on them."""
        if isinstance(self.inputs, DatasetStore):
            store = copy.copy(self.inputs)
            store.spec = spec
            return store
        targets = torch.as_tensor(spec.standardised(self.targets))
        if isinstance(self.inputs, np.ndarray):
            return TensorStore(torch.from_numpy(self.inputs), targets)
        return FileStore(self.inputs, targets)


def prepare(source: Source, task: Task, settings: Splitting, ignore_index: int = IGNORE_INDEX) -> Prepared:
    inputs = _inputs_of(source)
    targets = _targets_of(source, task, ignore_index)
    if len(inputs) != len(targets.values):
        raise UserError(f"The data has {len(inputs):,} inputs but {len(targets.values):,} targets. They must pair up.")
    if targets.classes and len(targets.classes) < 2:
        raise UserError(f"The data has only the class {targets.classes[0]!r}. Classification needs two or more.")

    if isinstance(inputs, DatasetStore) and not inputs.indexed:
        settings = _without_splitting(settings, source)
    hashes = hash_rows(inputs) if source.hashes is None else source.hashes
    rows = split(strata_of(targets, task), units_of(hashes, source.groups), source.given, settings)

    fitted: dict[str, Any] = {}
    if source.encode:
        inputs, fitted = source.encode(rows["train"])
    spec = _describe(inputs, targets, task, source.white, fitted)
    spec.ignore_index = ignore_index
    _fit_scaling(spec, inputs, targets, rows["train"], settings.normalize)

    split_sizes = np.array([len(part) for part in rows.values()])
    fingerprints = {
        "inputs": _digest(hashes),
        "targets": _digest(targets.values, np.array(targets.classes or [])),
        "split": _digest(split_sizes, *rows.values()),
    }
    notes = source.notes + _size_notes(targets, rows) + _overlap_notes(source, hashes, rows)
    return Prepared(inputs, targets.values, rows, spec, fingerprints, notes, source.names)


def _inputs_of(source: Source) -> Any:
    if not hasattr(source.inputs, "__array__"):
        return source.inputs
    inputs = np.asarray(source.inputs)
    return inputs.astype(np.float32) if inputs.dtype == np.float64 else inputs


def _targets_of(source: Source, task: Task, ignore_index: int) -> Targets:
    if source.targets is None:
        if task != "other":
            raise UserError(NO_LABELS)
        return Targets(np.zeros(len(source.inputs), np.int64))
    if isinstance(source.targets, Targets):  # a Dataset's are too large to keep, so it sums them up itself
        return source.targets
    return encode_targets(np.asarray(source.targets), source.classes, task, ignore_index)


def _without_splitting(settings: Splitting, source: Source) -> Splitting:
    if settings.val_size or settings.test_size or settings.fold is not None:
        raise UserError("An iterable dataset cannot be split. Give data.val and data.test datasets instead.")
    if "val" not in source.given:
        settings = replace(settings, val_size=0)
    if "test" not in source.given:
        settings = replace(settings, test_size=0)
    return settings


def _describe(inputs: Inputs, targets: Targets, task: Task, white: float | None, fitted: dict[str, Any]) -> Spec:
    several_inputs = False
    if isinstance(inputs, DatasetStore):
        batch, _ = next(inputs.load([torch.arange(1)], seed=()))
        several_inputs = not isinstance(batch, torch.Tensor)
        sample = next(leaves(batch))[0].numpy()
    else:
        sample = inputs[np.arange(1)][0]
        if not white and sample.dtype == np.uint8:
            white = 255

    return Spec(
        task=task,
        input_shape=list(sample.shape),
        input_dtype=str(sample.dtype),
        num_outputs=len(targets.classes) if targets.classes else math.prod(targets.values.shape[1:]),
        classes=targets.classes,
        white=white,
        several_inputs=several_inputs,
        target_shape=targets.shape,
        **fitted,
    )


def _fit_scaling(spec: Spec, inputs: Inputs, targets: Targets, train: np.ndarray, normalize: bool) -> None:
    are_tokens = spec.input_dtype == "int64"
    if not are_tokens and not isinstance(inputs, DatasetStore):
        if not normalize:
            spec.mean = [0.0]
            spec.std = [float(spec.white or 1)]
        elif spec.mean is None:  # a table has fitted its own
            spec.mean, spec.std = moments(inputs, train, axis=1 if spec.images else -1)

    if spec.task == "regression" and spec.has_masks:  # one scale for a channel's pixels, since they can move
        pixels = math.prod(spec.input_shape[1:])
        mean, std = moments(targets.values.reshape(len(targets.values), -1, pixels), train, axis=1)
        spec.target_mean = np.repeat(mean, pixels).tolist()
        spec.target_std = np.repeat(std, pixels).tolist()
    elif spec.task == "regression":
        spec.target_mean, spec.target_std = moments(targets.values, train, axis=-1)


def moments(values: Rows, rows: np.ndarray, axis: int) -> tuple[list[float], list[float]]:
    """The mean and deviation at each position along `axis`. A constant gets the deviation 1."""

    def by_position(chunk: np.ndarray) -> np.ndarray:
        return np.moveaxis(chunk, axis, 0).reshape(chunk.shape[axis], -1)

    origin = by_position(values[rows[:1]])[:, :1].astype(float)  # keeps large offsets from cancelling
    count = 0
    total = np.zeros(len(origin))
    squares = np.zeros(len(origin))
    for chunk in chunks(values, rows):
        offsets = by_position(chunk) - origin
        count += offsets.shape[1]
        total += offsets.sum(axis=1)
        squares += np.einsum("ij,ij->i", offsets, offsets)

    mean = total / count
    if not np.isfinite(mean).all():
        raise UserError("The inputs hold NaN or infinite values. Fill them in, or use data=table, which imputes.")
    std = np.sqrt(np.maximum(squares / count - mean**2, 0))
    return (mean + origin[:, 0]).tolist(), np.where(std > 0, std, 1).tolist()


def _digest(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def _size_notes(targets: Targets, rows: dict[str, np.ndarray]) -> list[str]:
    notes = []
    for name, part in rows.items():
        note = f"{name:5} {len(part):7,} samples"
        if targets.classes and not targets.shape and len(part):
            counts = np.bincount(targets.values[part], minlength=len(targets.classes))
            listed = [f"{label}: {count}" for label, count in zip(targets.classes[:20], counts)]
            if len(counts) > 20:
                listed.append("...")
            note += f" ({', '.join(listed)})"
        notes.append(note)
    if targets.classes and targets.shape:
        notes.append(f"Each sample has labels of shape {tuple(targets.shape)}, from {len(targets.classes):,} classes")
        if targets.classes[-1] == "255":
            notes.append("If 255 marks pixels that do not count, add +loss.ignore_index=255")
    return notes


def _overlap_notes(source: Source, hashes: np.ndarray, rows: dict[str, np.ndarray]) -> list[str]:
    """Splits that we make cannot overlap, but a source's own can."""
    if not source.given:
        return []
    notes = []
    for what, keys in {"a copy": hashes, "their group": source.groups}.items():
        if keys is None:
            continue
        for first, second in combinations(rows, 2):
            shared = rows[second][np.isin(keys[rows[second]], keys[rows[first]])]
            if len(shared):
                listed = ", ".join(sample_name(source.names, row) for row in shared[:10])
                notes.append(f"Warning: {len(shared):,} {second} samples have {what} in {first}, a leak: {listed}")
    return notes


def sample_name(names: Sequence[str] | np.ndarray | None, row: int) -> str:
    return f"sample {row}" if names is None else str(names[row])
