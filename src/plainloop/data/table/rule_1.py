"""Release 0.2.0 read cells by looser rules. Its runs keep them, to find their data and to predict as they did."""

from dataclasses import replace

import numpy as np
import pyarrow.compute as pc

from plainloop.data.source import PADDING
from plainloop.data.table.categories import Categories, category_key, is_missing
from plainloop.data.table.kinds import Kind
from plainloop.data.table.rows import Rows, as_text
from plainloop.data.table.totals import is_labelled


def loosened(rows: Rows, kinds: dict[str, Kind]) -> Rows:
    """Quotes go from the ends of every cell, and a number loses its spaces and apostrophes wherever they are."""
    cells = {}
    for name, column in rows.cells.items():
        column = pc.utf8_trim(column, PADDING)
        if kinds.get(name) == "number":
            column = pc.replace_substring_regex(column, "[$€£¥'’ \xa0\u202f]", "")
        cells[name] = as_text(column)
    return replace(rows, cells=cells, typed=set())


def without_total(rows: Rows) -> Rows:
    """Only the last row could be one, and only by its label."""
    last = len(rows) - 1
    if last > 0 and is_labelled(rows, last, known_values=set()):
        return rows.filtered(np.arange(len(rows)) < last)
    return rows


def as_keys(column: Categories) -> Categories:
    """Those runs stored each category's key, not its spelling."""
    return column.renamed(["" if is_missing(name) else category_key(name) for name in column.names])
