"""A table's cells as trimmed text, in which an empty cell is null, and how to find a column by its name."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError, listed, suggest
from plainloop.data.source import PADDING, plain
from plainloop.data.table.numbers import NULL, plain_numbers

Cells = dict[str, pa.StringArray]  # by the column's name
EMPTY = pa.scalar("")
SPACES = PADDING.replace('"', "")
NUMBER_AS_NAME = re.compile(r"-?\d+([.,]\d+)?")


@dataclass
class Rows:
    cells: Cells
    numbers: np.ndarray  # each row's number below the header, from 1
    separator: str = ""  # between the cells of a text file, which bears on its decimal mark
    typed: set[str] = field(default_factory=set)  # the columns that came as numbers, not as text
    file: str = ""  # its name, if it is not the only file
    later_files: dict[int, str] = field(default_factory=dict)  # the index at which each further file's rows begin

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def plain_numbers(self) -> dict[str, np.ndarray]:
        """The columns that need none of the patterns for other spellings, which are slow."""
        by_column = {name: plain_numbers(cells) for name, cells in self.cells.items()}
        return {name: values for name, values in by_column.items() if values is not None}

    def name_of(self, index: int) -> str:
        name = f"data row {self.numbers[index]}"
        starts = [start for start in self.later_files if start <= index]
        file = self.later_files[max(starts)] if starts else self.file
        return f"{name} of {file}" if file else name

    def cell(self, column: str, index: int) -> str:
        """What a message calls it."""
        return f"{self.cells[column][index].as_py() or ''!r} in {self.name_of(index)}"

    def filtered(self, keep: np.ndarray) -> "Rows":
        mask = pa.array(keep)
        cells = {name: column.filter(mask) for name, column in self.cells.items()}
        return replace(self, cells=cells, numbers=self.numbers[keep])

    def renamed(self, spellings: dict[str, str]) -> "Rows":
        """Only these columns. `spellings` gives the present name for each new one."""
        cells = {name: self.cells[spelling] for name, spelling in spellings.items()}
        typed = {name for name, spelling in spellings.items() if spelling in self.typed}
        return replace(self, cells=cells, typed=typed)


def as_text(column: pa.Array) -> pa.StringArray:
    try:
        text = pc.utf8_trim(column.cast(pa.string()), SPACES)
    except pa.ArrowInvalid as error:
        if pa.types.is_timestamp(column.type):  # an unknown time zone; any other type fails only on its bytes
            raise
        raise UnicodeError(error) from None
    if pc.starts_with(text, '"').true_count:  # a CSV reader leaves the quotes on a cell that follows a space
        text = pc.utf8_trim(pc.replace_substring_regex(text, '(?s)^"(.*)"$', r"\1"), SPACES)
    return pc.if_else(pc.equal(text, EMPTY), NULL, text)


def joined(parts: list[Rows]) -> Rows:
    """One after another. Each has the first one's columns."""
    first = parts[0]
    cells = {}
    for name in first.cells:
        cells[name] = pa.concat_arrays([part.cells[name] for part in parts])
    numbers = np.concatenate([part.numbers for part in parts])
    return Rows(cells, numbers, first.separator, typed=set().union(*[part.typed for part in parts]))


def without_empty_rows(rows: Rows) -> Rows:
    is_filled = reduce(pc.or_, [column.is_valid() for column in rows.cells.values()])
    if is_filled.false_count == 0:
        return rows
    return rows.filtered(np.array(is_filled))


def named_by_position(rows: Rows, names: list[str]) -> Rows:
    """For a file with no header."""
    if len(set(names)) != len(rows.cells) or len(names) != len(rows.cells):
        raise UserError(
            f"The file has {len(rows.cells):,} columns and no header, but there are {len(set(names)):,} names: "
            f"{listed(names)}. Give it those columns, or give each column a name in data.header."
        )
    return rows.renamed(dict(zip(names, rows.cells)))


def matching_columns(names: Sequence[str | int], columns: Collection[str]) -> dict[str, str]:
    """The table's own spelling of each name that it has. Case and spacing count only where two columns need them to."""
    spellings: dict[str, list[str]] = {}
    for column in columns:
        spellings.setdefault(plain(column), []).append(column)
    for column in columns:
        if column.startswith("[") and column.endswith("]"):  # a command line takes [Ca] for a list that holds Ca
            spellings.setdefault(plain(column[1:-1]), [column])
    exact = {str(name) for name in names}.intersection(columns)
    found = {}
    for name in map(str, names):
        alike = spellings.get(plain(name), [])
        if name in exact:
            found[name] = name
        elif len(alike) == 1 and alike[0] not in exact:
            found[name] = alike[0]
    return found


def find_columns(names: Sequence[str | int], columns: Collection[str]) -> list[str]:
    found = matching_columns(names, columns)
    for name in map(str, names):
        if name not in found:
            raise UserError(f"The table has no column {name!r}. {_hint(name, list(columns))}")
    return [found[str(name)] for name in names]


def find_column(name: str | int, columns: Collection[str]) -> str:
    return find_columns([name], columns)[0]


def _hint(name: str, columns: list[str]) -> str:
    if len(columns) == 1 and name in re.split(r"\s+", columns[0]):
        return f"Its first line, {columns[0][:80]!r}, was read as one column. Add data.separator=space"
    if len(columns) == 1:
        return f"It has the one column {columns[0][:80]!r}. If that is several, give data.separator."
    hint = suggest(name, columns)
    is_numbered = columns == [str(number) for number in range(1, len(columns) + 1)]
    if not is_numbered and any(NUMBER_AS_NAME.fullmatch(column) for column in columns):
        hint += " If the file has no header, its columns are named 1, 2, 3 and so on once you add data.header=false"
    return hint
