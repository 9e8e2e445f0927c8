"""Stratified splits that keep each group, and all copies of a sample, on one side.

A stratum is a class, or a range of a numeric target. A unit is a set of samples that must stay together.
"""

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting

DEFAULT_SIZES = {"test": 0.2, "val": 0.15}


def units_of(hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number per sample, shared by samples that must stay together."""
    _, copy_ids = np.unique(hashes, return_inverse=True)
    if groups is None:
        return copy_ids
    from scipy.sparse import coo_array, csgraph

    # Copies in two groups tie those groups together. So take a graph with a node for each set of copies and a node for
    # each group, in which each sample is an edge between its two nodes. The units are its connected components.
    count = len(hashes)
    _, group_ids = np.unique(groups, return_inverse=True)
    group_nodes = count + group_ids  # numbered after the copies' nodes
    graph = coo_array((np.ones(count), (copy_ids, group_nodes)), shape=(2 * count, 2 * count))
    _, component_of_node = csgraph.connected_components(graph, directed=False)
    return component_of_node[copy_ids]


def split(
    strata: np.ndarray, units: np.ndarray, given: dict[str, np.ndarray], settings: Splitting
) -> dict[str, np.ndarray]:
    """The rows of "train", "val" and "test". The last two may be empty. `given` holds the source's own splits."""
    is_given = np.zeros(len(strata), bool)
    for rows in given.values():
        is_given[rows] = True
    train = np.flatnonzero(~is_given)
    total = len(train)  # both fractions are of this, so val_size does not depend on test_size

    held_out = {}
    for name, size in [("test", settings.test_size), ("val", settings.val_size)]:
        if name == "test" and settings.fold is not None:
            in_fold = _in_fold(train, strata, units, settings)
            held_out[name] = train[in_fold]
            train = train[~in_fold]
            continue
        if name in given and size is None:
            held_out[name] = given[name]
            continue

        if size is None:
            size = DEFAULT_SIZES[name]
        if name in given:
            pool = given[name]
            count = _count(size, len(pool))
            held_out[name] = _draw(pool, count, strata, units, settings.split_seed)
        else:
            pool = train
            count = _count(size, total)
            held_out[name] = _draw(pool, count, strata, units, settings.split_seed)
            train = np.setdiff1d(train, held_out[name], assume_unique=True)
        if count > len(pool) or len(train) == 0:
            raise UserError(
                f"data.{name}_size={size} is too large for {len(pool):,} samples "
                f"({len(np.unique(units[pool])):,} distinct samples or groups). Lower it."
            )
    return {"train": train, "val": held_out["val"], "test": held_out["test"]}


def _count(size: float, total: int) -> int:
    """`size` is a count, or below 1 a fraction of `total`. A fraction above 0 never rounds down to nothing."""
    if 0 < size < 1:
        return max(1, round(size * total))
    return int(size)


def _draw(rows: np.ndarray, count: int, strata: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
    """A stratified sample of about `count` rows, in whole units."""
    if count == 0:
        return rows[:0]
    positions = _stratified_positions(rows, strata, units, seed)
    cutoff = max(count, positions.min())  # at least one unit, however large
    return rows[positions <= cutoff]


def _in_fold(rows: np.ndarray, strata: np.ndarray, units: np.ndarray, settings: Splitting) -> np.ndarray:
    """For each of the rows, whether it is in the fold `settings.fold`."""
    positions = _stratified_positions(rows, strata, units, settings.split_seed)
    fold_of_row = positions * settings.folds // len(rows)
    in_fold = fold_of_row == settings.fold
    if not in_fold.any() or in_fold.all():
        raise UserError(f"There are too few distinct samples or groups for data.folds={settings.folds}.")
    return in_fold


def _stratified_positions(rows: np.ndarray, strata: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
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
