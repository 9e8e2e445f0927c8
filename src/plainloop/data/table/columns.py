"""A table's parsed columns, and what is read off them: the labels, and a hash of each row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError, suggest
from plainloop.data.source import hash_bytes, plain
from plainloop.data.table.cells import Categories, DecimalMarks, category_key, parse_categories, parse_numbers
from plainloop.data.table.files import Cells, Rows
from plainloop.data.table.kinds import Kind

# An array holds floats for numbers. For a column that is left out, it holds codes that tell which cells are equal.
Column = np.ndarray | Categories


@dataclass
class Labels:
    rows: np.ndarray  # the rows that have a target
    values: np.ndarray  # their class names or numbers


def find_column(name: str | int, cells: Cells) -> str:
    return find_columns([name], cells)[0]


def find_columns(names: Sequence[str | int], cells: Cells) -> list[str]:
    """The table's own spelling of each name."""
    spellings = {plain(column_name): column_name for column_name in cells}
    for name in names:
        if plain(name) not in spellings:
            raise UserError(f"The table has no column {str(name)!r}. {suggest(str(name), cells)}")
    return [spellings[plain(name)] for name in names]


def parse_columns(rows: Rows, kinds: dict[str, Kind], marks: DecimalMarks, first_row: int = 1) -> dict[str, Column]:
    """The columns come back sorted by name, so that their order in the file does not matter."""
    for name, kind in kinds.items():  # first, because a column may need the mark that a later one shows
        if kind == "number" and name in rows.plain_numbers:
            marks.observe_plain(name, rows.cells[name])
        elif kind == "number":
            marks.observe(name, rows.cells[name])

    shared_mark = marks.shared()
    columns: dict[str, Column] = {}
    for name in sorted(kinds, key=plain):
        cells = rows.cells[name]
        mark = marks.of(name, shared_mark)
        point_is_decimal = mark == "." or (mark is None and not rows.semicolons)
        if kinds[name] == "number" and name in rows.plain_numbers and point_is_decimal:
            columns[name] = rows.plain_numbers[name]
        elif kinds[name] == "number":
            columns[name] = parse_numbers(name, cells, mark, rows.semicolons, first_row)
        elif kinds[name] == "category":
            columns[name] = parse_categories(cells)
        else:
            columns[name] = _codes(cells)
    return columns


def _codes(cells: pa.StringArray) -> np.ndarray:
    """Equal for cells that are equal but for their case, and -1 for empty cells."""
    encoded = pc.utf8_lower(cells).dictionary_encode()
    return np.array(encoded.indices.fill_null(-1))


def labels_of(target: Column) -> Labels:
    if isinstance(target, Categories):
        values = np.array(target.names)[target.codes]
        rows = np.flatnonzero(values != "")
    else:
        values = target
        rows = np.flatnonzero(~np.isnan(values))
    return Labels(rows, values[rows])


def hash_rows(columns: dict[str, Column]) -> np.ndarray:
    """Equal for copies of a row. It mixes in a whole column at a time, so there is no Python for each row."""
    hashes = np.zeros(1, np.uint64)  # broadcasts to the number of rows
    for column in columns.values():
        hashes = (hashes ^ _as_uint64(column)) * np.uint64(0x9E3779B97F4A7C15)  # any large odd number spreads the bits
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _as_uint64(column: Column) -> np.ndarray:
    if isinstance(column, Categories):
        name_hashes = [hash_bytes(category_key(name).encode()) for name in column.names]
        return np.array(name_hashes, np.uint64)[column.codes]
    if column.dtype == np.float64:
        return column.view(np.uint64)
    return column.astype(np.int64).view(np.uint64)
