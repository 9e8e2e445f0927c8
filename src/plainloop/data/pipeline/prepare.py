"""From a source to splits and preprocessing. Whatever is fitted sees the training split alone."""

import copy
import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch

from plainloop.base.errors import UserError
from plainloop.base.nested import leaves
from plainloop.base.settings import IGNORE_INDEX, Splitting, Task
from plainloop.data.pipeline.copies import copy_hashes
from plainloop.data.pipeline.division import Division, divide
from plainloop.data.pipeline.splits import SPLIT_RULE
from plainloop.data.pipeline.stores import ArrayStore, DatasetStore, Mapped, Store, TensorStore
from plainloop.data.pipeline.targets import NO_LABELS, Targets, encode_targets
from plainloop.data.source import UNKNOWN, Rows, Source, chunks, hash_rows
from plainloop.data.spec import Spec

Inputs = np.ndarray | Mapped | DatasetStore
CONVERTED_AT_ONCE = 2**22  # more targets than this, at several for a sample, are converted batch by batch
LATE_COPIES_ALLOWED = 0.01  # of a split. Large data sets nearly all hold a few, and these are found too late to remove


@dataclass
class Prepared:
    inputs: Inputs
    targets: Targets  # numbers are still in their own units
    division: Division
    spec: Spec
    inputs_fingerprint: str
    targets_fingerprint: str
    source_notes: list[str]
    names: Sequence[str] | np.ndarray | None
    origins: np.ndarray | None
    parents: dict[str, str] = field(default_factory=dict)  # the runs that the source has opened
    not_scored: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def rows(self) -> dict[str, np.ndarray]:
        return self.division.rows

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        rows = self.rows | {"train": self.division.whole_train}  # runs of any data.train_size are ranked together
        split_sizes = np.array([len(part) for part in rows.values()])
        split = _digest([split_sizes, *rows.values()])
        return {"inputs": self.inputs_fingerprint, "targets": self.targets_fingerprint, "split": split}

    @property
    def notes(self) -> list[str]:
        return self.source_notes + _size_notes(self.targets, self.rows)

    def store(self, spec: Spec) -> Store:
        """The raw inputs, with the targets as a run with this `spec` trains on them."""
        if isinstance(self.inputs, DatasetStore):
            store = copy.copy(self.inputs)
            store.spec = spec
            return store
        targets = self.targets.values
        first = targets[:1]
        is_dense = first.size > 1 and targets.size > CONVERTED_AT_ONCE
        if isinstance(self.inputs, Mapped) or (is_dense and spec.as_trained(first) is not first):
            return ArrayStore(self.inputs, targets, spec)
        return TensorStore(torch.from_numpy(self.inputs), torch.as_tensor(spec.as_trained(targets)))

    def without_scoring(self, seen: np.ndarray) -> "Prepared":
        """The same, with these rows taken out of validation and the test."""
        rows = dict(self.rows)
        for name in ("val", "test"):
            rows[name] = rows[name][~np.isin(rows[name], seen)]
        note = f"{len(seen):,} val and test samples are not scored, because the run in init_from has trained on them"
        division = replace(self.division, rows=rows, notes=[*self.division.notes, note])
        return replace(self, division=division, not_scored=seen)

    def require_sound(self) -> None:
        """For samples that are read as the run goes on."""
        if isinstance(self.inputs, np.ndarray):
            return
        if self.inputs.has_changed():
            raise UserError(
                "The data has changed during this run. What was saved is from before: restore the data and continue "
                "the run, or train on the new data under another name."
            )
        if self.late_hashes is not None:
            _require_few_copies(self.copy_hashes(), self.rows)

    @property
    def late_hashes(self) -> np.ndarray | None:
        return self.inputs.late_hashes if isinstance(self.inputs, DatasetStore) else None

    def is_unread(self, rows: np.ndarray) -> np.ndarray:
        if self.late_hashes is None:
            return np.zeros(len(rows), bool)
        return self.late_hashes[rows] == UNKNOWN

    def copy_hashes(self) -> np.ndarray:
        """As far as they are known by now."""
        if self.late_hashes is None:
            return self.division.copy_hashes
        return copy_hashes(self.late_hashes, self.division.strata, columns=None)


def _require_few_copies(hashes: np.ndarray, rows: dict[str, np.ndarray]) -> None:
    trained_on = hashes[rows["train"]]
    for name in ("val", "test"):
        copies = np.isin(hashes[rows[name]], trained_on[trained_on != UNKNOWN]).sum()
        if copies > LATE_COPIES_ALLOWED * len(rows[name]):
            raise UserError(
                f"{copies:,} {name} samples have turned out to be copies of training samples, so their scores are "
                "false. Start a new run with data.read_all=true, which finds the copies first and keeps them apart."
            )


def prepare(
    source: Source, task: Task, settings: Splitting, ignore_index: int = IGNORE_INDEX, split_rule: int = SPLIT_RULE
) -> Prepared:
    inputs = _inputs_of(source)
    targets = _targets_of(source, task, ignore_index)
    if len(inputs) != len(targets.values):
        raise UserError(f"The data has {len(inputs):,} inputs but {len(targets.values):,} targets. They must pair up.")
    if targets.classes and len(targets.classes) < 2:
        raise UserError(f"The data has only the class {targets.classes[0]!r}. Classification needs two or more.")

    hashes = hash_rows(inputs) if source.hashes is None else source.hashes
    division = divide(source, hashes, targets, task, settings, split_rule)
    train = division.rows["train"]

    fitted: dict[str, Any] = {}
    if source.encode:
        inputs, fitted = source.encode(train)
    notes = source.notes + fitted.pop("notes", [])
    spec = _describe(inputs, targets, task, fitted.pop("white", source.white), fitted)
    spec.ignore_index = ignore_index
    _fit_scaling(spec, inputs, targets, train, settings.normalize)
    return Prepared(
        inputs=inputs,
        targets=targets,
        division=division,
        spec=spec,
        inputs_fingerprint=_digest([hashes]),
        targets_fingerprint=_targets_digest(targets, spec),
        source_notes=notes,
        names=source.names,
        origins=source.origins,
    )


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

    if spec.task != "regression":
        spec.target_mean = None
        spec.target_std = None
    elif spec.has_masks:  # one scale for a channel's pixels, since they can move
        pixels = math.prod(spec.input_shape[1:])
        mean, std = moments(targets.values.reshape(len(targets.values), -1, pixels), train, axis=1)
        spec.target_mean = np.repeat(mean, pixels).tolist()
        spec.target_std = np.repeat(std, pixels).tolist()
    elif spec.target_mean is None:  # a table may keep an earlier run's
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


def _targets_digest(targets: Targets, spec: Spec) -> str:
    """It does not depend on the type that numbers came in."""
    parts: Iterator[np.ndarray] = chunks(targets.values, np.arange(len(targets.values)))
    if spec.task == "regression":
        parts = (part.astype(float) for part in parts)
    else:
        parts = (spec.as_trained(part) for part in parts)
    return _digest(chain(parts, [np.array(targets.classes or [])]))


def _digest(arrays: Iterable[np.ndarray]) -> str:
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
            notes.append("If 255 marks pixels that do not count, add +loss.ignore_index=255; if a class, save it as 1")
    return notes
