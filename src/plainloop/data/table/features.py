"""Parsed columns to the model's inputs.

A number becomes itself and, if training had empty cells, a flag for those. A category becomes a flag for each value.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from plainloop.data.table.cells import Categories, category_key
from plainloop.data.table.columns import Column

MAX_CATEGORIES = 100  # per column; rarer values set no flag, as an unseen one does


@dataclass
class Encoding:
    columns: list[dict[str, Any]] = field(default_factory=list)  # plain dicts, because checkpoints store them
    mean: list[float] = field(default_factory=list)  # for each feature, of which a column may give several
    std: list[float] = field(default_factory=list)

    def add_number(self, name: str, values: np.ndarray) -> None:
        known = values[~np.isnan(values)]
        has_empty = len(known) < len(values)
        if len(known) == 0:
            known = np.zeros(1)
        is_constant = known.min() == known.max()
        self.columns.append({"name": name, "fill": float(np.median(known)), "flag_empty": has_empty})
        self.mean.append(float(known.mean()))
        self.std.append(1.0 if is_constant else float(known.std()))
        if has_empty:
            self._add_flag()

    def add_category(self, name: str, column: Categories) -> None:
        counts = np.bincount(column.codes, minlength=len(column.names))
        commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        values = []
        for code in sorted(commonest):
            if counts[code] > 0:
                values.append(category_key(column.names[code]))
                self._add_flag()
        self.columns.append({"name": name, "values": values})

    def _add_flag(self) -> None:
        """With this mean and deviation, normalising leaves a flag at 0 or 1."""
        self.mean.append(0.0)
        self.std.append(1.0)


def fit_encoding(columns: dict[str, Column], train_rows: np.ndarray) -> Encoding:
    encoding = Encoding()
    for name, column in columns.items():
        if isinstance(column, Categories):
            encoding.add_category(name, Categories(column.codes[train_rows], column.names))
        else:
            encoding.add_number(name, column[train_rows])
    return encoding


def encode_rows(fitted_columns: list[dict[str, Any]], columns: dict[str, Column]) -> np.ndarray:
    """A (rows, features) array, not yet normalised. `fitted_columns` is an `Encoding`'s `columns`."""
    features: list[np.ndarray] = []
    for fitted in fitted_columns:
        column = columns[fitted["name"]]
        if isinstance(column, Categories):
            code_of_key = {category_key(name): code for code, name in enumerate(column.names)}
            for value in fitted["values"]:
                code = code_of_key.get(value, -1)  # these rows may lack a value that training had
                features.append(column.codes == code)
        else:
            is_empty = np.isnan(column)
            features.append(np.where(is_empty, fitted["fill"], column))
            if fitted["flag_empty"]:
                features.append(is_empty)
    return np.ascontiguousarray(np.array(features, np.float32).T)
