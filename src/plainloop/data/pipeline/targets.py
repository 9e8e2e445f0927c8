"""Raw labels or numbers to the targets that a task trains on."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Task
from plainloop.data.source import CHUNK_BYTES

MAX_ELEMENT_CLASSES = 1_000_000
NO_LABELS = (
    "The data has no labels, but this loss needs them. Give it labels; or, for work that needs none, "
    "use a loss whose task is 'other', or loss=none with a loop of your own."
)


@dataclass
class Targets:
    values: np.ndarray  # class indices or numbers, a row per sample. Numbers keep the type that they came in
    classes: list[str] | None = None
    shape: list[int] = field(default_factory=list)  # of one sample's target; [] for one label


def encode_targets(raw: np.ndarray, classes: list[str] | None, task: Task, ignore_index: int) -> Targets:
    if raw.dtype.kind == "f" and raw.size > 0 and not np.isfinite([raw.min(), raw.max()]).all():
        sample = np.argwhere(~np.isfinite(raw))[0, 0]
        raise UserError(f"The target of sample {sample} is not finite. Remove it.")
    if task == "other":
        return Targets(raw if raw.dtype.kind in "biuf" else raw.astype(np.int64), shape=list(raw.shape[1:]))
    if task != "classification":
        return _numbers(raw, classes, task)
    if raw.size != len(raw):
        return _label_per_element(raw, classes, ignore_index)
    if classes:
        return Targets(raw.reshape(-1).astype(np.int64), classes)
    return _label_per_sample(raw.reshape(-1))


def _numbers(raw: np.ndarray, classes: list[str] | None, task: Task) -> Targets:
    try:
        if classes and raw.ndim == 1:
            values = np.array(classes, float)[raw]
        elif raw.dtype.kind in "biuf":
            values = raw
        else:
            values = raw.astype(float)
    except ValueError:
        raise UserError("This loss needs numbers, but the targets are class names. Use loss=cross_entropy.") from None
    if task == "multilabel" and (values.min() < 0 or values.max() > 1):
        raise UserError("This loss needs a 0 or 1 for each label of a sample. For classes, use loss=cross_entropy.")
    return Targets(values.reshape(len(raw), -1), shape=list(raw.shape[1:]))


def _label_per_sample(raw: np.ndarray) -> Targets:
    values, indices = np.unique(raw, return_inverse=True)
    if values.dtype.kind in "fiu":
        has_fractions = (values % 1).any()
        are_class_numbers = values[0] in (0, 1) and values[-1] <= len(values) <= len(raw) / 10
        if has_fractions or (len(values) > 20 and not are_class_numbers):
            raise UserError(
                f"The target looks continuous ({len(values):,} values from {values[0]:g} to {values[-1]:g}), but the "
                "loss classifies. Add loss=mse or loss=l1 for regression; "
                "if these are classes, list a table's column in data.categories, or save an array's labels as text."
            )
        values = values.astype(np.int64)
    return Targets(indices, [str(value) for value in values])


def _label_per_element(raw: np.ndarray, classes: list[str] | None, ignore_index: int) -> Targets:
    """The labels stay as they are, in the smallest type that holds them, and class k is the label k."""
    if raw.ndim == 4 and 1 in (raw.shape[1], raw.shape[3]):  # a mask with one channel
        raw = raw[:, 0] if raw.shape[1] == 1 else raw[..., 0]
    lowest, highest = label_range(raw, ignore_index)
    classes = element_classes(lowest, highest, classes)
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= int(raw.min()) and int(raw.max()) <= np.iinfo(dtype).max:
            break
    return Targets(raw.astype(dtype, copy=False), classes, list(raw.shape[1:]))


def label_range(labels: np.ndarray, ignore_index: int) -> tuple[int, int]:
    """The lowest and highest label of the tokens or pixels that count, widened to include 0."""
    lowest = 0
    highest = 0
    for part in np.array_split(labels, labels.nbytes // CHUNK_BYTES + 1):  # each comparison makes an array of its size
        if part.dtype.kind not in "biuf" or (part.dtype.kind == "f" and (part % 1).any()):
            raise UserError(
                f"A sample has several targets, so to classify they must be class indices, but these are {part.dtype} "
                "values that are not. Number the classes from 0, or use loss=mse for numbers."
            )
        counts = part != ignore_index
        lowest = min(lowest, int(part.min(where=counts, initial=0)))
        highest = max(highest, int(part.max(where=counts, initial=0)))
    return lowest, highest


def element_classes(lowest: int, highest: int, names: list[str] | None) -> list[str]:
    limit = len(names) if names else MAX_ELEMENT_CLASSES
    if lowest < 0 or highest >= limit:
        label = lowest if lowest < 0 else highest
        raise UserError(
            f"A token or pixel has the label {label}, but classes are numbered from 0 to {limit - 1:,}. "
            f"If it marks those that do not count, add +loss.ignore_index={label}."
        )
    return names or [str(label) for label in range(highest + 1)]


def class_indices(labels: np.ndarray | list[str], classes: list[str], key: Callable[[str], str] = str) -> np.ndarray:
    """Each label's place among the `classes`. Names with the same `key` match."""
    index_of = {key(name): index for index, name in enumerate(classes)}
    values, inverse = np.unique(labels, return_inverse=True)
    indices = []
    for value in values.tolist():
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        name = str(value)
        if key(name) not in index_of:
            known = ", ".join(classes[:20])
            raise UserError(f"The label {name!r} is not among the training classes: {known}. Rename it.")
        indices.append(index_of[key(name)])
    return np.array(indices)[inverse.reshape(-1)]


def strata_of(targets: Targets, task: Task) -> np.ndarray:
    """What a split keeps in proportion: the classes, or the deciles of a number."""
    if task == "regression":
        first_output = targets.values[:, 0].astype(float)
        return np.digitize(first_output, np.quantile(first_output, np.linspace(0.1, 0.9, 9)))
    if task == "classification" and not targets.shape:
        return targets.values
    if task == "other" and targets.values.ndim == 1 and targets.values.dtype.kind in "iu":
        return np.unique(targets.values, return_inverse=True)[1]  # so that an autoencoder gets its classifier's split
    return np.zeros(len(targets.values), int)
