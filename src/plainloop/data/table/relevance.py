"""Measure how much one cut through each column says about the target, as a tree does for its first split."""

import numpy as np

from plainloop.data.table.categories import Categories
from plainloop.data.table.columns import Column

MAX_ROWS = 5000  # are enough to compare columns
MAX_OUTPUTS = 100  # the commonest classes
MAX_VALUES = 20  # the commonest of a category's
COLUMNS_AT_ONCE = 1000


def relevance_of(columns: dict[str, Column], rows: np.ndarray, targets: np.ndarray) -> list[float]:
    """For each column, the rows times the share of variance that its best cut explains. Chance gives a cut about 1.

    `targets` holds class indices or floats, for each of these training `rows`.
    """
    step = len(rows) // MAX_ROWS + 1
    rows = rows[::step]
    outputs = _standardised(targets[::step])

    gains = {}
    numbers = {}
    for name, column in columns.items():
        if isinstance(column, Categories):
            gains[name] = _gains(_one_hot(column.codes[rows], MAX_VALUES).T, outputs).max()
        else:
            numbers[name] = column
    names = list(numbers)
    for start in range(0, len(names), COLUMNS_AT_ONCE):
        some_names = names[start : start + COLUMNS_AT_ONCE]
        values = np.array([numbers[name][rows] for name in some_names])
        in_order = np.sort(values, axis=1)
        cuts = [in_order[:, [len(rows) * quarter // 4]] for quarter in range(4)]  # the lowest value and the quartiles
        sides = [values > cut for cut in cuts] + [values < cuts[-1], np.isnan(values)]
        gains |= zip(some_names, np.max([_gains(side, outputs) for side in sides], axis=0))
    variance = outputs.var(axis=0).sum() or 1
    return [float(gains[name] / variance) for name in columns]


def _standardised(targets: np.ndarray) -> np.ndarray:
    """(rows, outputs), with the mean 0."""
    if targets.dtype.kind == "i":
        outputs = _one_hot(targets, MAX_OUTPUTS)
        return outputs - outputs.mean(axis=0)
    outputs = targets.reshape(len(targets), -1)
    deviations = outputs.std(axis=0)
    return (outputs - outputs.mean(axis=0)) / np.where(deviations > 0, deviations, 1)


def _one_hot(codes: np.ndarray, at_most: int) -> np.ndarray:
    commonest = np.argsort(-np.bincount(codes), kind="stable")[:at_most]
    return codes[:, None] == commonest


def _gains(is_inside: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """For each cut, a row of `is_inside`: by how much it lowers the outputs' sum of squares."""
    inside = is_inside.sum(axis=1)
    outside = len(outputs) - inside
    sums = is_inside.astype(float) @ outputs
    return (sums**2).sum(axis=1) * len(outputs) / np.maximum(1, inside * outside)
