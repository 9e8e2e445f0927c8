"""Find the rows in which a spreadsheet sums up the others."""

import re

import numpy as np
import pyarrow.compute as pc

from plainloop.data.source import plain
from plainloop.data.table.numbers import plain_numbers
from plainloop.data.table.rows import Rows

TOTAL_LABEL = re.compile(r"(grand )?(total|sum|average|mean)s?:?")
LAST_ROWS = 4  # a total may have an average and a remark below it
MIN_SUMMED = 10  # with fewer rows, one may be the sum of the others by chance
COLUMNS_TRIED = 20


def without_totals(rows: Rows, known_values: set[str], notes: list[str]) -> Rows:
    """`known_values` are categories, such as a quality that is "average", and so label no total."""
    ends = sorted({0, *range(max(0, len(rows) - LAST_ROWS), len(rows))})
    totals = {index for index in ends if index > 0 and is_labelled(rows, index, known_values)}
    totals = {index for index in totals if index == len(rows) - 1 or _only_remarks_follow(rows, index, totals)}
    totals |= _sums(rows, [index for index in ends if index not in totals], totals)
    if not totals:
        return rows
    for index in sorted(totals):
        notes.append(f"Left out a row of totals: {rows.cell(_first_filled(rows, index), index)}")
    return rows.filtered(~np.isin(np.arange(len(rows)), list(totals)))


def _first_filled(rows: Rows, index: int) -> str:
    return next(name for name, column in rows.cells.items() if column[index].is_valid)


def is_labelled(rows: Rows, index: int, known_values: set[str]) -> bool:
    """Its first filled cell says so, as no cell above it does."""
    column = rows.cells[_first_filled(rows, index)]
    label = column[index].as_py()
    if not TOTAL_LABEL.fullmatch(plain(label)) or plain(label) in known_values:
        return False
    return pc.index(column, label).as_py() == index


def _only_remarks_follow(rows: Rows, index: int, totals: set[int]) -> bool:
    later = [row for row in range(index + 1, len(rows)) if row not in totals]
    return all(sum(column[row].is_valid for column in rows.cells.values()) == 1 for row in later)


def _sums(rows: Rows, candidates: list[int], known_totals: set[int]) -> set[int]:
    """Whatever its label: a row in which at least two numbers, and most of them, are the sum of all other rows'."""
    hits = dict.fromkeys(candidates, 0)
    tries = dict.fromkeys(candidates, 0)
    for name in list(rows.cells)[-COLUMNS_TRIED:]:
        values = plain_numbers(rows.cells[name])
        if values is None or np.count_nonzero(np.nan_to_num(values)) <= MIN_SUMMED:
            continue
        total = np.nansum(np.delete(values, list(known_totals)))
        for index in candidates:
            if not np.isnan(values[index]):
                tries[index] += 1
                hits[index] += abs(total - 2 * values[index]) < 1e-3 * abs(values[index])
    return {index for index in candidates if hits[index] >= 2 and hits[index] > tries[index] / 2}
