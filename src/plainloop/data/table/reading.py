"""From a table's files to its parsed columns, for training."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from plainloop.base.errors import UserError
from plainloop.data.table import rule_1
from plainloop.data.table.categories import Categories, Spellings, as_typed
from plainloop.data.table.columns import Column, Parser, codes_of
from plainloop.data.table.files import read_file
from plainloop.data.table.kinds import INPUT_KINDS, Kind, is_row_number
from plainloop.data.table.layout import Layout
from plainloop.data.table.merging import merged
from plainloop.data.table.numbers import DecimalMarks
from plainloop.data.table.roles import Roles, column_kinds
from plainloop.data.table.rows import Rows, joined, matching_columns, named_by_position

MAX_SPELLING_NOTES = 12


@dataclass
class Parsed:
    rows: Rows
    kinds: dict[str, Kind]
    columns: dict[str, Column]
    given: dict[str, np.ndarray]  # the rows of the validation and test files


def read_rows(path: str, wanted: list[str], layout: Layout, notes: list[str]) -> Rows:
    rows = read_file(Path(path), wanted, layout, notes)
    if isinstance(layout.header, list):
        return named_by_position(rows, [str(name) for name in layout.header])
    return rows


def parse_table(
    rows: Rows,
    held_out: dict[str, tuple[str, Rows]],
    roles: Roles,
    trained: dict[str, Kind],
    marks: DecimalMarks,
    read_rule: int,
) -> Parsed:
    """The training file alone decides the columns' kinds. `held_out` has the path and rows of "val" and "test"."""
    if read_rule == 1:
        rows = rule_1.loosened(rows, kinds={})
    kinds = column_kinds(rows, roles, trained)
    settled = {*roles.chosen_kinds(), *roles.targets, *trained}
    guessed = [name for name, kind in kinds.items() if kind in INPUT_KINDS and name not in settled]
    lists = {"data.categories": roles.categories, "data.ignore": roles.ignore}
    parser = Parser(kinds, marks, read_rule, rows.separator, lists)
    columns = parser.parse(rows)
    for name in guessed:
        if kinds[name] == "number" and is_row_number(np.asarray(columns[name])):
            kinds[name] = "identifier"
        elif trained:
            kinds[name] = "not in the earlier run"
            columns[name] = codes_of(rows.cells[name])

    parsed = Parsed(rows, kinds, columns, given={})
    for split, (path, more_rows) in held_out.items():
        own_marks = DecimalMarks(marks.setting, trained=marks.used)  # as predict would read that file
        _append(parsed, split, path, more_rows, roles, replace(parser, marks=own_marks))
    return parsed


def _append(parsed: Parsed, split: str, path: str, rows: Rows, roles: Roles, parser: Parser) -> None:
    needed = [name for name, kind in parsed.kinds.items() if kind in (*INPUT_KINDS, "group") or name == roles.time]
    rows = _with_columns_of(parsed.rows, rows, needed, roles, path)
    rows.file = Path(path).name
    columns = parser.parse(rows)

    start = len(parsed.rows)
    later_files = parsed.rows.later_files | {start: rows.file}
    parsed.rows = joined([parsed.rows, rows])
    parsed.rows.later_files = later_files
    parsed.given[split] = np.arange(start, len(parsed.rows))
    for name, kind in parsed.kinds.items():
        if kind == "number":
            parsed.columns[name] = np.concatenate([np.asarray(parsed.columns[name]), np.asarray(columns[name])])
        elif kind == "category":
            parsed.columns[name] = as_typed(parsed.rows.cells[name])
        else:
            parsed.columns[name] = codes_of(parsed.rows.cells[name])


def _with_columns_of(first: Rows, rows: Rows, needed: list[str], roles: Roles, path: str) -> Rows:
    found = matching_columns(list(first.cells), rows.cells)
    for name in needed:
        if name not in found and name in roles.targets:
            raise UserError(f"{path} has no column {name!r}, so it cannot be scored. Give it to plainloop predict.")
        if name not in found:
            raise UserError(f"{path} lacks the training file's column {name!r}. Add it, or list it in data.ignore.")
    rows = rows.renamed(found)
    cells = {name: rows.cells.get(name, pa.nulls(len(rows), pa.string())) for name in first.cells}
    return replace(rows, cells=cells)


def merge_spellings(parsed: Parsed, roles: Roles, spellings: Spellings, read_rule: int) -> list[str]:
    """Replaces each column of categories. Returns what to tell the user."""
    notes: list[str] = []
    target_notes: list[str] = []
    for name, column in parsed.columns.items():
        if not isinstance(column, Categories):
            continue
        if read_rule == 1:
            parsed.columns[name] = rule_1.as_keys(column)
        else:
            found = target_notes if name in roles.targets else notes
            parsed.columns[name] = merged(name, column, parsed.rows, spellings, roles.categories, found)
    if len(notes) > MAX_SPELLING_NOTES:
        notes[MAX_SPELLING_NOTES:] = [f"The same goes for {len(notes) - MAX_SPELLING_NOTES:,} more columns"]
    return notes + target_notes


def groups_of(cells: pa.StringArray) -> np.ndarray:
    """Empty cells all have the code -1, but do not belong together: each becomes a group of its own."""
    codes = codes_of(cells)
    own_groups = -1 - np.arange(len(codes))
    return np.where(codes < 0, own_groups, codes)
