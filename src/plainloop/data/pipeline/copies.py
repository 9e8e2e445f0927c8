"""Tell copies of one sample from separate observations that happen to be equal, such as two third-class men."""

from collections.abc import Iterable

import numpy as np

from plainloop.data.source import UNKNOWN

COMMON = 10
COMMON_SHARE = 0.05


def copy_hashes(hashes: np.ndarray, strata: np.ndarray, columns: Iterable[np.ndarray] | None) -> np.ndarray:
    """The hashes of the inputs, with UNKNOWN for each common value, whose samples are not copies of each other.

    A value is common if chance alone would give COMMON such rows. So is one that has that many, with differing labels,
    and makes up a large share of the data.
    """
    _, first_rows, value_of_row, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    if counts.max() == 1:
        return hashes
    has_other_label = strata != strata[first_rows][value_of_row]
    has_mixed_labels = np.bincount(value_of_row, weights=has_other_label) > 0
    is_frequent = counts >= max(COMMON, COMMON_SHARE * len(hashes))
    is_common = is_frequent & has_mixed_labels
    if columns is not None:
        is_common |= _is_expected(columns, first_rows, total=len(hashes))
    return np.where(is_common[value_of_row], np.uint64(UNKNOWN), hashes)


def _is_expected(columns: Iterable[np.ndarray], rows: np.ndarray, total: int) -> np.ndarray:
    """For each of these rows, whether independent columns would repeat it COMMON times."""
    expected = np.full(len(rows), float(total))
    for column in columns:
        _, value_of_row, counts = np.unique(column, return_inverse=True, return_counts=True)
        expected *= counts[value_of_row[rows]] / total
        if expected.max() < COMMON:
            break
    return expected >= COMMON
