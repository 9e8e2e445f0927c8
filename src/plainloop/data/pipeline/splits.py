"""Stratified splits that keep each group, and all copies of a sample, on one side.

A stratum is a class, or a range of a numeric target. A unit is a set of samples that must stay together.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting
from plainloop.data.source import UNKNOWN

SPLIT_RULE = 2  # a run stores this, and is always split by the rule that it began with. Release 0.2.0 had rule 1
DEFAULT_SIZES = {"test": 0.2, "val": 0.15}
TRIES = 50  # shuffles, where large units make the first one uneven


def units_of(hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number per sample, shared by samples that must stay together."""
    count = len(hashes)
    _, first_rows, value_of_row = np.unique(hashes, return_index=True, return_inverse=True)
    copy_ids = np.where(hashes == UNKNOWN, np.arange(count), first_rows[value_of_row])
    if groups is None:
        return copy_ids
    from scipy.sparse import coo_array, csgraph

    # Copies in two groups tie those groups together. So take a graph with a node for each set of copies and a node for
    # each group, in which each sample is an edge between its two nodes. The units are its connected components.
    _, group_ids = np.unique(groups, return_inverse=True)
    group_nodes = count + group_ids  # numbered after the copies' nodes
    graph = coo_array((np.ones(count), (copy_ids, group_nodes)), shape=(2 * count, 2 * count))
    _, component_of_node = csgraph.connected_components(graph, directed=False)
    return component_of_node[copy_ids]


@dataclass
class Part:
    """Some of a pool's rows, and how many were asked for."""

    is_inside: np.ndarray
    wanted: float

    @property
    def size_error(self) -> float:
        """Above 1 if its size is off by a tenth, and by more than two samples."""
        return abs(self.is_inside.sum() - self.wanted) / max(2, 0.1 * self.wanted)


@dataclass
class Splitter:
    strata: np.ndarray
    units: np.ndarray
    settings: Splitting
    tries: int = TRIES
    notes: list[str] = field(default_factory=list)
    whole_units = "groups and copies"

    def split(self, pool: np.ndarray, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The rows of "train", "val" and "test". The last two may be empty. `given` holds the source's own splits."""
        settings = self.settings
        train = pool
        held_out = {}
        for name, size in [("test", settings.test_size), ("val", settings.val_size)]:
            if name == "test" and settings.fold is not None:
                held_out[name] = self._fold(train, settings.fold)
            elif name in given and size is None:
                held_out[name] = given[name]
            elif name in given:
                held_out[name] = self._draw(name, given[name], size, total=len(given[name]))
            else:  # both fractions are of the whole pool, so val_size does not depend on test_size
                held_out[name] = self._draw(name, train, size, total=len(pool))
            train = np.setdiff1d(train, held_out[name], assume_unique=True)
            if len(train) == 0:
                raise self._too_large(name, size, pool)
        return {"train": train, "val": held_out["val"], "test": held_out["test"]}

    def _draw(self, name: str, rows: np.ndarray, size: float | None, total: int) -> np.ndarray:
        """A stratified sample of the rows, in whole units. `size` is a count, or below 1 a fraction of `total`."""
        if size is None:
            size = DEFAULT_SIZES[name]
        count = max(1, round(size * total)) if 0 < size < 1 else int(size)
        if count == 0:
            return rows[:0]
        if count > len(rows):
            raise self._too_large(name, size, rows)

        def cut(positions: np.ndarray) -> list[Part]:
            cutoff = max(count, positions.min())  # at least one unit, however large
            return [Part(positions <= cutoff, count)]

        (part,) = self._most_even(rows, cut)
        self._note_if_uneven(name, rows, part)
        return rows[part.is_inside]

    def _fold(self, rows: np.ndarray, fold: int) -> np.ndarray:
        folds = self.settings.folds

        def cut(positions: np.ndarray) -> list[Part]:
            fold_of_row = positions * folds // len(rows)
            return [Part(fold_of_row == number, len(rows) / folds) for number in range(folds)]

        part = self._most_even(rows, cut)[fold]
        if not part.is_inside.any() or part.is_inside.all():
            raise UserError(f"There are too few distinct samples or groups for data.folds={folds}.")
        self._note_if_uneven("test", rows, part)
        return rows[part.is_inside]

    def _most_even(self, rows: np.ndarray, cut: Callable[[np.ndarray], list[Part]]) -> list[Part]:
        """The parts of the first shuffle that is even enough, or else of the best."""
        best_parts: list[Part] = []
        least_unevenness = np.inf
        for attempt in range(self.tries):
            parts = cut(self._positions(rows, attempt))
            unevenness = max(self._unevenness(rows, part) for part in parts)
            if unevenness < least_unevenness:
                best_parts = parts
                least_unevenness = unevenness
            if unevenness <= 1:
                break
        return best_parts

    def _positions(self, rows: np.ndarray, attempt: int) -> np.ndarray:
        """Each row's place on a line, from whose start the held-out rows are cut."""
        seed = [self.settings.split_seed, attempt] if attempt else self.settings.split_seed
        return _stratified_positions(rows, self.strata, self.units, seed)

    def _unevenness(self, rows: np.ndarray, part: Part) -> float:
        """Above 1 if the part's size is off by a tenth, or a stratum's by a fifth. Two samples are always allowed."""
        strata = self.strata[rows]
        wanted = np.bincount(strata) * part.wanted / len(rows)
        found = np.bincount(strata[part.is_inside], minlength=len(wanted))
        of_strata = np.abs(found - wanted) / np.maximum(2, 0.2 * wanted)
        return max(part.size_error, of_strata.max())

    def _note_if_uneven(self, name: str, rows: np.ndarray, part: Part) -> None:
        if self._unevenness(rows, part) <= 1:
            return
        _, sizes = np.unique(self.units[rows], return_counts=True)
        fault = "lacks the data's mix of targets"
        if part.size_error > 1:
            fault = f"has {part.is_inside.sum():,} samples where {part.wanted:,.0f} were asked for"
        self.notes.append(
            f"The {name} split {fault}, because {self.whole_units} stay whole: "
            f"there are only {len(sizes):,}, of up to {sizes.max():,} samples."
        )

    def _too_large(self, name: str, size: float | None, rows: np.ndarray) -> UserError:
        return UserError(
            f"data.{name}_size={size or DEFAULT_SIZES[name]} is too large for {len(rows):,} samples "
            f"({len(np.unique(self.units[rows])):,} distinct samples or groups). Lower it."
        )


class TimeSplitter(Splitter):
    """Training comes before validation, and that before the test. Samples of one time stay together."""

    whole_units = "samples of one time"

    def __init__(self, times: np.ndarray, settings: Splitting) -> None:
        super().__init__(strata=np.zeros(len(times), int), units=times, settings=settings, tries=1)

    def split(self, pool: np.ndarray, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        times = self.units
        fold = self.settings.fold
        if fold is not None:  # the first stretch is never tested, since nothing comes before it
            stretches = self.settings.folds + 1
            stretch_of_row = (len(pool) - self._positions(pool, attempt=0)) * stretches // len(pool)
            past = pool[stretch_of_row <= fold]
            test = pool[stretch_of_row == fold + 1]
            if len(past) == 0 or len(test) == 0:
                raise UserError(f"There are too few distinct times for data.folds={self.settings.folds}.")
            self.settings = replace(self.settings, fold=None)
            return self.split(past, given | {"test": test})

        rows = super().split(pool, given)
        for name in ("val", "test"):
            if len(rows[name]) > 0 and times[rows[name]].min() < times[rows["train"]].max():
                raise UserError(
                    f"The {name} split begins before the training split ends, so it would not score a forecast. "
                    "Give it only later samples, or leave out data.time."
                )
        return rows

    def _positions(self, rows: np.ndarray, attempt: int) -> np.ndarray:
        """The latest come first."""
        _, time_of_row, counts = np.unique(-self.units[rows], return_inverse=True, return_counts=True)
        return (counts.cumsum() - counts / 2)[time_of_row]


def nested_part(rows: np.ndarray, strata: np.ndarray, size: float, seed: int) -> np.ndarray:
    """A stratified part of the rows, which holds every smaller part. `size` is a count, or up to 1 a fraction."""
    count = max(1, round(size * len(rows))) if size <= 1 else int(size)
    if count > len(rows):
        raise UserError(
            f"data.train_size={size} is more than the {len(rows):,} samples of the training split. "
            "Lower it, or use data.train_size=1.0 for all."
        )
    positions = _stratified_positions(rows, strata, units=np.arange(len(strata)), seed=seed)
    return rows[positions < count]


def _stratified_positions(rows: np.ndarray, strata: np.ndarray, units: np.ndarray, seed: int | list[int]) -> np.ndarray:
    """Shuffle the rows into a line, any stretch of which is stratified, and return each row's position on it.

    A unit's rows all get the position of its middle, so that no cut through the line parts them.
    """
    _, first_row, unit_of_row, unit_sizes = np.unique(
        units[rows], return_index=True, return_inverse=True, return_counts=True
    )
    unit_count = len(unit_sizes)
    stratum_of_unit = strata[rows[first_row]]
    random_rank = np.empty(unit_count, int)
    # Ranks are dealt in row order, so that the split does not depend on hash values.
    random_rank[first_row.argsort()] = np.random.RandomState(seed).permutation(unit_count)

    # First line up one stratum after another, each shuffled, to find how far through its stratum each unit lies.
    stratum_sizes = np.bincount(stratum_of_unit, weights=unit_sizes)
    stratum_starts = stratum_sizes.cumsum() - stratum_sizes
    positions = _midpoints(unit_sizes, sort_by=stratum_of_unit, ties_by=random_rank)
    fraction_through_stratum = (positions - stratum_starts[stratum_of_unit]) / stratum_sizes[stratum_of_unit]

    # Sorting by that fraction spreads each stratum evenly along the line.
    positions = _midpoints(unit_sizes, sort_by=fraction_through_stratum, ties_by=random_rank)
    return positions[unit_of_row]


def _midpoints(sizes: np.ndarray, sort_by: np.ndarray, ties_by: np.ndarray) -> np.ndarray:
    """Where the middle of each unit falls when the units are sorted and laid end to end."""
    order = np.lexsort((ties_by, sort_by))  # the last key comes first
    ends = sizes[order].cumsum()
    midpoints = np.empty(len(sizes))
    midpoints[order] = ends - sizes[order] / 2
    return midpoints
