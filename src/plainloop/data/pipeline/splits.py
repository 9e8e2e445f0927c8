"""Stratified splits that keep each group, and all copies of a sample, on one side."""

import numpy as np

from plainloop.base.errors import UserError
from plainloop.base.settings import Splitting

DEFAULT_SIZES = {"test": 0.2, "val": 0.15}


def units_of(hashes: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """A number per sample, shared by samples that must stay together."""
    copies = np.unique(hashes, return_inverse=True)[1]
    if groups is None:
        return copies
    from scipy.sparse import coo_array, csgraph  # a copy in two groups ties those groups together

    count = len(copies)
    links = (np.ones(count), (copies, count + np.unique(groups, return_inverse=True)[1]))
    return csgraph.connected_components(coo_array(links, shape=(2 * count, 2 * count)), directed=False)[1][copies]


def _places(rows: np.ndarray, strata: np.ndarray, units: np.ndarray, seed: int) -> np.ndarray:
    """Line the rows up so that any stretch of the line is stratified. A unit's rows share its middle place."""
    _, first, unit_of_row, sizes = np.unique(units[rows], return_index=True, return_inverse=True, return_counts=True)
    luck = np.empty(len(first), int)  # dealt in row order, so that the split does not depend on hash values
    luck[first.argsort()] = np.random.RandomState(seed).permutation(len(first))
    stratum = strata[rows[first]]
    totals = np.bincount(stratum, sizes)

    def middles(order: np.ndarray) -> np.ndarray:
        return (sizes[order].cumsum() - sizes[order] / 2)[order.argsort()]

    share_of_stratum = (middles(np.lexsort((luck, stratum))) - (totals.cumsum() - totals)[stratum]) / totals[stratum]
    return middles(np.lexsort((luck, share_of_stratum)))[unit_of_row]


def split(
    strata: np.ndarray, units: np.ndarray, given: dict[str, np.ndarray], settings: Splitting
) -> dict[str, np.ndarray]:
    """The rows of "train", "val" and "test". The last two may be empty."""
    rest = np.delete(np.arange(len(strata)), np.concatenate([np.empty(0, int), *given.values()]))
    total, splits = len(rest), {}
    for name, size in {"test": settings.test_size, "val": settings.val_size}.items():
        if name == "test" and settings.fold is not None:
            fold = _places(rest, strata, units, settings.split_seed) * settings.folds // len(rest)
            splits[name], rest = rest[fold == settings.fold], rest[fold != settings.fold]
            if not len(splits[name]) or not len(rest):
                raise UserError(f"There are too few distinct samples or groups for data.folds={settings.folds}.")
        elif name in given and size is None:
            splits[name] = given[name]
        else:
            size = DEFAULT_SIZES[name] if size is None else size
            pool = given.get(name, rest)
            count = size if size >= 1 else max(size > 0, round(size * (len(pool) if name in given else total)))
            places = _places(pool, strata, units, settings.split_seed) if count else np.ones(len(pool))
            splits[name] = pool[places <= max(count, places.min())] if count else pool[:0]
            if name not in given:
                rest = np.setdiff1d(rest, splits[name], assume_unique=True)
            if count > len(pool) or not len(rest):
                raise UserError(
                    f"data.{name}_size={size} is too large for {len(pool):,} samples "
                    f"({len(np.unique(units[pool])):,} distinct samples or groups). Lower it."
                )
    return {"train": rest, "val": splits["val"], "test": splits["test"]}
