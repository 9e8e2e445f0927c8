"""Raw labels or numbers to the targets that a task trains on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Task


def encode_targets(raw: np.ndarray, classes: list[str] | None, task: Task) -> tuple[np.ndarray, list[str] | None]:
    """Class indices with the class names, or numbers."""
    if raw.dtype.kind == "f" and not np.isfinite(raw).all():
        raise UserError(f"The target of sample {np.argwhere(~np.isfinite(raw))[0, 0]} is not finite. Remove it.")
    if task == "other":
        return raw.astype(np.float32 if raw.dtype.kind == "f" else np.int64), None
    if task == "classification":
        return (raw.astype(np.int64), classes) if classes else _classes(raw)
    try:
        values = np.array(classes, float)[raw] if classes and raw.ndim == 1 else raw.astype(float)
    except ValueError:
        raise UserError("This loss needs numbers, but the targets are class names. Use loss=cross_entropy.") from None
    if task == "multilabel" and not 0 <= values.min() <= values.max() <= 1:
        raise UserError("This loss needs a 0 or 1 for each label of a sample. For classes, use loss=cross_entropy.")
    return values.reshape(len(raw), -1).astype(np.float32 if task == "multilabel" else float), None


def _classes(raw: np.ndarray) -> tuple[np.ndarray, list[str]]:
    if raw.size != len(raw):
        raise UserError(
            f"Classification needs one label per sample, but the targets have the shape {raw.shape}. "
            "Save labels (argmax of one-hot rows), or use loss=mse for numbers."
        )
    values, indices = np.unique(raw.reshape(-1), return_inverse=True)
    if values.dtype.kind in "fiu":
        numbered = values[0] in (0, 1) and values[-1] <= len(values) <= len(raw) / 10
        if (values % 1).any() or (len(values) > 20 and not numbered):
            raise UserError(
                f"The target looks continuous ({len(values):,} values from {values[0]:g} to {values[-1]:g}), but the "
                "loss classifies. Add loss=mse or loss=l1 for regression; "
                "if these are classes, list the column in data.categories."
            )
        values = values.astype(np.int64)
    return indices, [str(value) for value in values]


def class_indices(labels: Any, classes: list[str], key: Callable[[str], str] = str) -> np.ndarray:
    """Each label's place among the `classes`. Names with the same `key` match."""
    index = {key(name): i for i, name in enumerate(classes)}
    values, inverse = np.unique(labels, return_inverse=True)
    names = [str(int(v) if isinstance(v, float) and v.is_integer() else v) for v in values.tolist()]
    for name in (name for name in names if key(name) not in index):
        raise UserError(f"The label {name!r} is not among the training classes: {', '.join(classes[:20])}. Rename it.")
    return np.array([index[key(name)] for name in names])[inverse.reshape(-1)]


def strata_of(targets: np.ndarray, task: Task) -> np.ndarray:
    """What a split keeps in proportion: the classes, or the deciles of a number."""
    if task == "regression":
        return np.digitize(targets[:, 0], np.quantile(targets[:, 0], np.linspace(0.1, 0.9, 9)))
    return targets if task == "classification" else np.zeros(len(targets), int)
