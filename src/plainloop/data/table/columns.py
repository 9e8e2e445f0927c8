"""Parse each column as its kind, and hash the rows."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError
from plainloop.base.quoting import override
from plainloop.data.source import hash_bytes, plain
from plainloop.data.table import rule_1
from plainloop.data.table.categories import Categories, alike, as_typed, category_key
from plainloop.data.table.kinds import Kind
from plainloop.data.table.numbers import BadCell, DecimalMarks, parse_numbers, require_one_unit
from plainloop.data.table.rows import Rows

# An array holds floats for numbers. For a column that is left out, it holds codes that tell which cells are equal.
Column = np.ndarray | Categories
USUAL_MARK = {",": ".", ";": ","}  # by the file's separator


@dataclass
class Parser:
    """Parses one file, which may come in chunks. Categories stay as they were typed."""

    kinds: dict[str, Kind]
    marks: DecimalMarks
    read_rule: int
    trained_separator: str = ""
    lists: dict[str, list[str]] = field(default_factory=dict)  # in training, the keys that can change a kind

    def parse(self, rows: Rows) -> dict[str, Column]:
        """The columns come back sorted by name, so that their order in the file does not matter."""
        if self.read_rule == 1:
            rows = rule_1.loosened(rows, self.kinds)
        for name, kind in self.kinds.items():  # first, because a column may need the mark that a later one shows
            if kind != "number" or name in rows.typed:
                continue
            if name in rows.plain_numbers:
                self.marks.observe_plain(name, rows.cells[name])
            else:
                self.marks.observe(name, rows.cells[name])

        shared_mark = self.marks.shared()
        columns: dict[str, Column] = {}
        for name in sorted(self.kinds, key=lambda name: (plain(name), name)):
            if self.kinds[name] == "number":
                columns[name] = self._numbers(rows, name, shared_mark)
            elif self.kinds[name] == "category":
                columns[name] = as_typed(rows.cells[name])
            else:
                columns[name] = codes_of(rows.cells[name])
        return columns

    def _numbers(self, rows: Rows, name: str, shared_mark: str | None) -> np.ndarray:
        # A file with another separator than training's may come from where the other decimal mark is usual.
        trained_mark = self.marks.trained.get(name)
        usual_mark = USUAL_MARK.get(rows.separator, trained_mark)
        trust_training = rows.separator == self.trained_separator or usual_mark == trained_mark
        mark = "." if name in rows.typed else self.marks.of(name, shared_mark, trust_training)
        point_is_doubtful = "," in (usual_mark, trained_mark)

        if name in rows.plain_numbers and (mark == "." or (mark is None and not point_is_doubtful)):
            return rows.plain_numbers[name]
        try:
            values = parse_numbers(rows.cells[name], mark, point_is_doubtful, self._mend(name))
            if self.read_rule > 1:
                require_one_unit(rows.cells[name], values)
        except BadCell as bad:
            reason = bad.reason
            if self._is_all_text(rows, bad.index):
                reason = "a row with no numbers at all, such as a second header or the units. Remove that row."
            raise UserError(f"Column {name!r} has {rows.cell(name, bad.index)}, {reason}") from None
        return values

    def _is_all_text(self, rows: Rows, index: int) -> bool:
        texts = [rows.cells[name][index].as_py() for name, kind in self.kinds.items() if kind == "number"]
        texts = [text for text in texts if text]
        return len(texts) >= 2 and not any(text.lstrip("+-$€£¥ ")[:1].isdigit() for text in texts)

    def _mend(self, name: str) -> str:
        overrides = [override(key, [*names, name]) for key, names in self.lists.items()]
        if not overrides:
            return "Mend the cell, or empty it."
        return f"Mend the cell, or add {' or '.join(overrides)}"


def codes_of(cells: pa.StringArray) -> np.ndarray:
    """Equal for cells that are equal but for their case, and -1 for empty cells."""
    encoded = pc.utf8_lower(cells).dictionary_encode()
    return np.array(encoded.indices.fill_null(-1))


def hash_rows(columns: Collection[Column]) -> np.ndarray:
    """Equal for copies of a row. It mixes in a whole column at a time, so there is no Python for each row."""
    hashes = np.zeros(1, np.uint64)  # broadcasts to the number of rows
    for column in columns:
        hashes = (hashes ^ _as_uint64(column)) * np.uint64(0x9E3779B97F4A7C15)  # any large odd number spreads the bits
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _as_uint64(column: Column) -> np.ndarray:
    if isinstance(column, Categories):
        return _name_hashes(column.names)[column.codes]
    if column.dtype == np.float64:
        return column.view(np.uint64)
    return column.astype(np.int64).view(np.uint64)


def _name_hashes(names: list[str]) -> np.ndarray:
    """A category's hash does not depend on its spelling, unless that is all that tells it from another."""
    keys = {}
    for group in alike(names):
        is_told_by_key = len({category_key(name) for name in group}) == len(group)
        for name in group:
            keys[name] = category_key(name) if is_told_by_key else name
    return np.array([hash_bytes(keys[name].encode()) for name in names], np.uint64)
