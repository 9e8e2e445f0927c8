"""A table's target columns as labels or numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from plainloop.base.errors import UserError, listed
from plainloop.base.settings import IGNORE_INDEX, Task
from plainloop.data.pipeline.targets import encode_targets
from plainloop.data.table.categories import NOT_FOUND, Categories, as_typed, positions_among
from plainloop.data.table.columns import Column
from plainloop.data.table.rows import Rows

TargetKey = str | int | list[str | int] | None  # data.target


@dataclass
class Labels:
    rows: np.ndarray  # the rows that have every target
    values: np.ndarray  # their numbers, or their indices into `classes`
    classes: list[str] | None = None


def target_names(target: TargetKey) -> list[str]:
    if target is None:
        return []
    if isinstance(target, list):
        return [str(name) for name in target]
    return [str(target)]


def labels_of(targets: list[Column]) -> Labels:
    """One column of classes, or any number of numeric ones."""
    first = targets[0]
    if isinstance(first, Categories):
        classes = sorted(name for name in first.names if name)
        indices = positions_among(first.names, classes, "keep")[first.codes]
        rows = np.flatnonzero(indices != NOT_FOUND)
        return Labels(rows, indices[rows], classes)
    values = np.column_stack([np.asarray(target) for target in targets])
    rows = np.flatnonzero(~np.isnan(values).any(axis=1))
    return Labels(rows, values[rows, 0] if len(targets) == 1 else values[rows])


def training_labels(rows: Rows, targets: dict[str, Column], task: Task | None, notes: list[str]) -> Labels:
    if len(targets) > 1 and task == "classification":
        raise UserError("Several target columns must be numbers. Add loss=mse or loss=l1, or classify one at a time.")
    labels = labels_of(list(targets.values()))
    if len(labels.rows) == 0:
        raise UserError(f"No row has a value for {listed(list(targets))}. Set data.target to the column of labels.")
    if len(labels.rows) < len(rows):
        notes.append(f"Left out {len(rows) - len(labels.rows):,} rows with no target")
    if task == "classification" and labels.classes is None:
        (name,) = targets
        return _numbers_as_classes(labels, rows.cells[name], notes)
    return labels


def _numbers_as_classes(labels: Labels, cells: pa.StringArray, notes: list[str]) -> Labels:
    """They are in the order of their values, and each is named as it was mostly typed: 01 stays 01."""
    indices = encode_targets(labels.values, None, "classification", IGNORE_INDEX).values
    typed = as_typed(cells.take(labels.rows))
    class_of_spelling = np.empty(len(typed.names), int)
    class_of_spelling[typed.codes] = indices
    names: dict[int, str] = {}
    changes = []
    for code in np.argsort(-typed.counts(), kind="stable"):
        spelling = typed.names[code]
        name = names.setdefault(class_of_spelling[code], spelling)
        if name != spelling:
            changes.append(f"{spelling!r} is read as {name!r}")
    if changes:
        notes.append(f"The target's classes are numbers, so {listed(changes, at_most=3)}")
    return Labels(labels.rows, indices, [names[index] for index in range(len(names))])


def with_classes(labels: Labels, known: list[str] | None) -> Labels:
    """Numbered as an earlier run numbered them, if that run had them all."""
    if labels.classes is None or known is None:
        return labels
    positions = positions_among(labels.classes, known, "auto")
    if NOT_FOUND in positions or len(set(positions)) < len(positions):
        return labels
    return Labels(labels.rows, positions[labels.values], known)


def scored_labels(rows: Rows, targets: dict[str, Column], classes: list[str] | None) -> Labels:
    """For new data: each label must be one of the run's `classes`."""
    if classes is None:
        return labels_of(list(targets.values()))
    ((name, column),) = targets.items()
    assert isinstance(column, Categories)
    positions = positions_among(column.names, [*classes, ""], "auto")[column.codes]
    if NOT_FOUND in positions:
        cell = rows.cell(name, int(np.argmax(positions == NOT_FOUND)))
        raise UserError(f"The label {cell} is not among the training classes: {listed(classes, 20)}. Rename it.")
    labelled = np.flatnonzero(positions < len(classes))
    return Labels(labelled, positions[labelled], classes)
