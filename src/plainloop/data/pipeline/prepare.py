"""From a source to splits and preprocessing. Whatever is fitted sees the training split alone."""

import hashlib
import math
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting, Task
from plainloop.data.pipeline.splits import split, units_of
from plainloop.data.pipeline.stores import Store
from plainloop.data.pipeline.targets import encode_targets, strata_of
from plainloop.data.source import Source, chunks, hash_rows
from plainloop.data.spec import Spec


@dataclass
class Prepared:
    store: Store
    rows: dict[str, np.ndarray]
    spec: Spec
    class_counts: np.ndarray | None  # in the training split
    fingerprints: dict[str, str]
    notes: list[str]
    names: Any


def prepare(source: Source, task: Task, settings: Splitting) -> Prepared:
    inputs = source.inputs
    if hasattr(inputs, "__array__"):
        inputs = np.asarray(inputs)
        inputs = inputs.astype(np.float32) if inputs.dtype == np.float64 else inputs
    targets, classes = encode_targets(np.asarray(source.targets), source.classes, task)
    if len(inputs) != len(targets):
        raise UserError(f"The data has {len(inputs):,} inputs but {len(targets):,} targets. They must pair up.")
    if classes and len(classes) < 2:
        raise UserError(f"The data has only the class {classes[0]!r}. Classification needs two or more.")
    streamed = isinstance(inputs, Store)
    if streamed and not inputs.resumable:
        if settings.val_size or settings.test_size or settings.fold is not None:
            raise UserError("An iterable dataset cannot be split. Give data.val and data.test datasets instead.")
        absent: Any = {f"{name}_size": 0 for name in ("val", "test") if name not in source.given}
        settings = replace(settings, **absent)
    hashes = hash_rows(inputs) if source.hashes is None else source.hashes
    rows = split(strata_of(targets, task), units_of(hashes, source.groups), source.given, settings)

    fitted: dict[str, Any] = {}
    if source.encode:
        inputs, fitted = source.encode(rows["train"])
    sample = inputs.sample if streamed else inputs[rows["train"][:1]][0]
    num_outputs = len(classes) if classes else math.prod(targets.shape[1:])
    spec = Spec(task, list(sample.shape), str(sample.dtype), num_outputs, classes, **fitted)
    spec.white = source.white or (255 if sample.dtype == np.uint8 and not streamed else None)
    if not streamed and sample.dtype != np.int64:  # a Dataset prepares its own samples, and int64 means tokens
        if not settings.normalize:
            spec.mean, spec.std = [0.0], [float(spec.white or 1)]
        elif not fitted:
            spec.mean, spec.std = moments(inputs, rows["train"], axis=1 if spec.images else -1)
    if task == "regression":
        spec.target_mean, spec.target_std = moments(targets, rows["train"], axis=-1)
    store = inputs.with_spec(spec) if streamed else Store(inputs, spec.standardised(targets))

    counts = np.bincount(targets[rows["train"]], minlength=len(classes)) if classes else None
    sizes = np.array([len(part) for part in rows.values()])
    fingerprints = {"inputs": _digest(hashes), "targets": _digest(targets, np.array(classes or []))}
    fingerprints["split"] = _digest(sizes, *rows.values())
    notes = source.notes + _class_notes(targets, classes, rows) + _overlap_notes(source, hashes, rows)
    return Prepared(store, rows, spec, counts, fingerprints, notes, source.names)


def moments(values: Any, rows: np.ndarray, axis: int) -> tuple[list[float], list[float]]:
    """The mean and deviation at each position along `axis`. A constant gets the deviation 1."""
    count, total, squares, origin = 0, 0.0, 0.0, None
    for chunk in chunks(values, rows):
        chunk = np.moveaxis(chunk, axis, 0).reshape(chunk.shape[axis], -1)
        origin = chunk[:, :1].astype(float) if origin is None else origin  # keeps large offsets from cancelling
        chunk = chunk - origin
        count, total = count + chunk.shape[1], total + chunk.sum(1)
        squares += np.einsum("ij,ij->i", chunk, chunk)
    mean = np.divide(total, count)
    if origin is None or not np.isfinite(mean).all():
        raise UserError("The inputs hold NaN or infinite values. Fill them in, or use data=table, which imputes.")
    std = np.sqrt(np.maximum(squares / count - mean**2, 0))
    return (mean + origin[:, 0]).tolist(), np.where(std > 0, std, 1).tolist()


def _digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def _class_notes(targets: np.ndarray, classes: list[str] | None, rows: dict[str, np.ndarray]) -> list[str]:
    notes = []
    for name, part in rows.items():
        counts = dict(zip(classes, np.bincount(targets[part], minlength=len(classes)))) if classes and len(part) else {}
        listed = ", ".join(f"{label}: {count}" for label, count in list(counts.items())[:20])
        notes.append(f"{name:5} {len(part):7,} samples" + f" ({listed}{', ...' * (len(counts) > 20)})" * bool(counts))
    return notes


def _overlap_notes(source: Source, hashes: np.ndarray, rows: dict[str, np.ndarray]) -> list[str]:
    """Splits that we make cannot overlap, but a source's own can."""
    notes = []
    for what, keys in {"a copy": hashes, "their group": source.groups}.items():
        if keys is None or not source.given:
            continue
        for first, second in combinations(rows, 2):
            shared = rows[second][np.isin(keys[rows[second]], keys[rows[first]])]
            if len(shared):
                listed = ", ".join(f"sample {i}" if source.names is None else source.names[i] for i in shared[:10])
                notes.append(f"Warning: {len(shared):,} {second} samples have {what} in {first}, a leak: {listed}")
    return notes
