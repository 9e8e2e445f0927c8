"""Parsed columns to the model's inputs.

A number becomes itself and, if training had empty cells, a flag for those. A category becomes a flag for each value.
"""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from plainloop.data.table.categories import Categories, Spellings, positions_among
from plainloop.data.table.columns import Column
from plainloop.data.table.kinds import Kind
from plainloop.data.table.numbers import MAX_NUMBER

MAX_CATEGORIES = 100  # per column; rarer values set no flag, as an unseen one does
MAX_BINS = 64  # between a number's quantiles; it gets the root of the number of training rows, up to this
BINS_IN_ALL = 4000  # so a wide table's columns each get fewer
WIDE_BINS = 8  # but not fewer than this
WILD = 1000  # a value this many interquartile ranges from the others is no measurement, but a slip or a code
MARGIN = 0.5  # how far an input may lie outside training's range, as a share of that range
FAR_FROM_ZERO = 1000  # times its range: float32 would keep too few of such a column's digits, as with timestamps


@dataclass
class NumberInput:
    name: str
    fill: float  # for empty cells: the median
    flag_empty: bool
    offset: float = 0.0  # is subtracted first, while the values are still float64
    quantiles: list[float] = field(default_factory=list)  # from the lowest value to the highest, less the offset

    @property
    def width(self) -> int:
        return 2 if self.flag_empty else 1

    def limits(self) -> tuple[float, float]:
        lowest = self.quantiles[0]
        highest = self.quantiles[-1]
        margin = MARGIN * (highest - lowest)
        return max(lowest - margin, -MAX_NUMBER), min(highest + margin, MAX_NUMBER)


@dataclass
class CategoryInput:
    name: str
    values: list[str]

    @property
    def width(self) -> int:
        return len(self.values)


Input = NumberInput | CategoryInput


def inputs_of(table: dict[str, Any]) -> list[Input]:
    """From `Spec.table`, which holds plain dicts because checkpoints store it."""
    return [CategoryInput(**column) if "values" in column else NumberInput(**column) for column in table["columns"]]


def trained_marks(table: dict[str, Any]) -> dict[str, str]:
    """Each numeric column's decimal mark, where training has seen one."""
    return table.get("decimal_marks", {})


def kinds_of(inputs: list[Input]) -> dict[str, Kind]:
    return {each.name: "number" if isinstance(each, NumberInput) else "category" for each in inputs}


@dataclass
class Encoding:
    """What the training rows decide."""

    inputs: list[Input] = field(default_factory=list)
    mean: list[float] = field(default_factory=list)  # these four are for each feature; a column may give several
    std: list[float] = field(default_factory=list)
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)

    def add_number(self, name: str, values: np.ndarray, bins: int) -> None:
        is_empty = np.isnan(values)
        known = values[~is_empty]
        if len(known) == 0:
            known = np.zeros(1)
        in_order = np.sort(known)
        median = (in_order[(len(known) - 1) // 2] + in_order[len(known) // 2]) / 2
        tame = _without_wild_values(in_order)
        spread = tame[-1] - tame[0]
        offset = median if abs(median) > FAR_FROM_ZERO * spread > 0 else 0.0
        quantiles = _quantiles(tame, count=bins + 1) - offset

        number = NumberInput(name, float(median), bool(is_empty.any()), float(offset), quantiles.tolist())
        self.inputs.append(number)
        low, high = number.limits()
        limited = (known - offset).clip(low, high)
        std = float(limited.std()) if spread > 1 / MAX_NUMBER**0.5 else 1.0
        self._add_feature(float(limited.mean()), std, low, high)
        if number.flag_empty:
            self._add_flag(is_always_set=bool(is_empty.all()))

    def add_category(self, name: str, column: Categories) -> None:
        counts = column.counts()
        commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        values = []
        for code in sorted(commonest):
            if counts[code] > 0:
                values.append(column.names[code])
                self._add_flag(is_always_set=counts[code] == len(column.codes))
        self.inputs.append(CategoryInput(name, values))

    def _add_flag(self, is_always_set: bool) -> None:
        """Normalising leaves a flag at 0 or 1. One that never varied is held at 1, so that it has no effect."""
        self._add_feature(mean=0.0, std=1.0, low=float(is_always_set), high=1.0)

    def _add_feature(self, mean: float, std: float, low: float, high: float) -> None:
        self.mean.append(mean)
        self.std.append(std)
        self.low.append(low)
        self.high.append(high)


def _distinct(in_order: np.ndarray) -> np.ndarray:
    return in_order[np.append(True, in_order[1:] > in_order[:-1])]


@lru_cache
def _even_steps(length: int, count: int) -> np.ndarray:
    return np.linspace(0, length - 1, count).round().astype(int)


def _quantiles(in_order: np.ndarray, count: int) -> np.ndarray:
    """Values at even steps through the rows. If there are only a few distinct ones, even the rarest is among them."""
    distinct = _distinct(in_order)
    if len(distinct) > count:
        return in_order[_even_steps(len(in_order), count)]
    further = in_order[_even_steps(len(in_order), count - len(distinct))]
    return np.sort(np.concatenate([distinct, further]))


def _without_wild_values(in_order: np.ndarray) -> np.ndarray:
    """The quartiles are those of the distinct values, so that a column of mostly zeros has a spread too."""
    distinct = _distinct(in_order)
    if len(distinct) < 5:
        return in_order
    quarter = len(distinct) // 4
    lower = distinct[quarter]
    upper = distinct[-1 - quarter]
    reach = WILD * (upper - lower)
    return in_order[(in_order >= lower - reach) & (in_order <= upper + reach)]


def fit_encoding(columns: dict[str, Column], train_rows: np.ndarray) -> Encoding:
    bins = min(MAX_BINS, math.isqrt(len(train_rows)), max(WIDE_BINS, BINS_IN_ALL // len(columns)))
    encoding = Encoding()
    for name, column in columns.items():
        if isinstance(column, Categories):
            encoding.add_category(name, Categories(column.codes[train_rows], column.names))
        else:
            encoding.add_number(name, column[train_rows], bins)
    return encoding


def encode_rows(inputs: list[Input], columns: dict[str, Column], spellings: Spellings) -> np.ndarray:
    """A (rows, features) array, not yet limited or normalised."""
    features: list[np.ndarray] = []
    for each in inputs:
        column = columns[each.name]
        if isinstance(each, CategoryInput) and isinstance(column, Categories):
            positions = positions_among(column.names, each.values, spellings)[column.codes]
            features += [positions == position for position in range(each.width)]
        elif isinstance(each, NumberInput) and isinstance(column, np.ndarray):
            is_empty = np.isnan(column)
            features.append(np.where(is_empty, each.fill, column) - each.offset)
            if each.flag_empty:
                features.append(is_empty)
    return np.ascontiguousarray(np.array(features, np.float32).T)
