"""`data=table`: a row per sample, a column as the target.

files.py reads the cells as text, and kinds.py guesses what each column holds. columns.py parses each column, with the
rules in cells.py. features.py turns the parsed columns into the model's inputs.
"""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError, listed
from plainloop.data.source import Source, plain
from plainloop.data.table.cells import Categories, DecimalMarks
from plainloop.data.table.columns import Column, find_column, find_columns, hash_rows, labels_of, parse_columns
from plainloop.data.table.features import MAX_CATEGORIES, encode_rows, fit_encoding
from plainloop.data.table.files import Cells, Rows, read_chunks
from plainloop.data.table.kinds import Kind, guess_kind, is_row_number

Names = list[str | int] | None
TOTAL_LABEL = re.compile(r"(grand )?(total|sum|average|mean)s?:?")
MAX_LISTED_COLUMNS = 40
MAX_NAMED_ROWS = 10**5  # a name for each row of a longer table would take too much memory


def table(
    path: str,
    target: str | int | None,
    group: str | int | None = None,
    numbers: Names = None,
    categories: Names = None,
    ignore: Names = None,
    decimal: Literal["auto", "point", "comma"] = "auto",
) -> Source:
    rows = _read_all(path, wanted=[] if target is None else [str(target)])
    if target is not None:
        target = find_column(target, rows.cells)
        if group is not None and find_column(group, rows.cells) == target:
            raise UserError("data.group is the target, so no class could be in two splits. Name another column.")
    notes = []
    total_label = _total_label(rows.cells)
    if total_label:
        rows.cells = {name: cells[:-1] for name, cells in rows.cells.items()}
        notes.append(f"Left out the last row, {total_label!r}")

    chosen = _chosen_kinds(rows.cells, numbers, categories, ignore, group)
    kinds = _all_kinds(rows, chosen, target)
    columns = parse_columns(rows, kinds, DecimalMarks(decimal))
    for name, column in columns.items():
        guessed_number = kinds[name] == "number" and name not in chosen and name != target
        if guessed_number and is_row_number(cast(np.ndarray, column)):
            kinds[name] = "identifier"

    targets = None
    kept_rows = np.arange(len(rows))
    if target is not None:
        labels = labels_of(columns[target])
        targets = labels.values
        kept_rows = labels.rows
    if len(kept_rows) == 0:
        raise UserError(f"The column {target!r} is empty. Set data.target to the column with the labels.")
    features = {name: columns[name] for name in columns if name != target and kinds[name] in ("number", "category")}
    if not features:
        raise UserError(f"{path} has no usable input columns: {kinds}. List some in data.numbers or data.categories.")

    notes += _column_notes(kinds, columns, target)
    unlabelled = len(rows) - len(kept_rows)
    if unlabelled:
        notes.append(f"Left out {unlabelled:,} rows with no target")
    compared = {name: column for name, column in features.items() if not _could_be_id(column)} or features
    groups = None
    if group is not None:
        codes = cast(np.ndarray, columns[find_column(group, rows.cells)])
        groups = _groups(codes)[kept_rows]
    return Source(
        inputs=kept_rows,  # a placeholder: `encode` makes the inputs once the training rows are known
        targets=targets,
        groups=groups,
        names=_row_names(kept_rows),
        hashes=hash_rows(columns)[kept_rows],
        encode=partial(_encode, features, kept_rows, target, decimal),
        notes=notes,
        input_hashes=hash_rows(compared)[kept_rows],
        columns=partial(_values_by_column, compared, kept_rows),
        origins=hash_rows(features)[kept_rows] if len(compared) < len(features) else None,
    )


def _could_be_id(column: Column) -> bool:
    """Whole numbers that never repeat. Rows that differ only in those count as copies, whatever the column's name."""
    if isinstance(column, Categories) or column[0] % 1 != 0:
        return False
    return bool((column % 1 == 0).all()) and len(np.unique(column)) == len(column)


def _values_by_column(features: dict[str, Column], rows: np.ndarray) -> Iterator[np.ndarray]:
    for column in features.values():
        yield column.codes[rows] if isinstance(column, Categories) else column[rows]


def _read_all(path: str, wanted: list[str]) -> Rows:
    chunks = list(read_chunks(Path(path), wanted))
    if sum(len(chunk) for chunk in chunks) == 0:
        raise UserError(f"{path} has no data rows below its header.")
    cells = {}
    for name in chunks[0].cells:
        cells[name] = pa.concat_arrays([chunk.cells[name] for chunk in chunks])
    return Rows(cells, chunks[0].semicolons)


def _total_label(cells: Cells) -> str | None:
    """A spreadsheet's last row may be its sums. Its first filled cell then says so, as no cell above it does."""
    column = next(column for column in cells.values() if column[-1].is_valid)
    label = column[-1].as_py()
    last_row = len(column) - 1
    first_row_with_label = pc.index(column, label).as_py()
    if last_row > 0 and first_row_with_label == last_row and TOTAL_LABEL.fullmatch(plain(label)):
        return label
    return None


def _chosen_kinds(
    cells: Cells, numbers: Names, categories: Names, ignore: Names, group: str | int | None
) -> dict[str, Kind]:
    chosen: dict[str, Kind] = {}
    for name in find_columns(numbers or [], cells):
        chosen[name] = "number"
    for name in find_columns(categories or [], cells):
        chosen[name] = "category"
    for name in find_columns(ignore or [], cells):
        chosen[name] = "ignored"
    if group is not None:
        chosen[find_column(group, cells)] = "group"
    return chosen


def _all_kinds(rows: Rows, chosen: dict[str, Kind], target: str | None) -> dict[str, Kind]:
    kinds = {}
    for name, cells in rows.cells.items():
        if name in chosen:
            kinds[name] = chosen[name]
        else:
            kinds[name] = guess_kind(name, cells, is_target=(name == target), is_plain=name in rows.plain_numbers)
    if target is not None and kinds[target] != "number":  # the target is never left out
        kinds[target] = "category"
    return kinds


def _column_notes(kinds: dict[str, Kind], columns: dict[str, Column], target: str | None) -> list[str]:
    notes = ["Columns:"]
    if len(kinds) <= MAX_LISTED_COLUMNS:
        for name, kind in kinds.items():
            description = "target" if name == target else _describe(kind, columns[name])
            notes.append(f"  {name:24} {description}")
        return notes

    names_by_kind: dict[str, list[str]] = {}
    for name, kind in kinds.items():
        names_by_kind.setdefault("target" if name == target else kind, []).append(name)
    for role, names in names_by_kind.items():
        description = role if role in ("target", "number", "category") else f"left out ({role})"
        notes.append(f"  {len(names):7,} {description:24} {listed(names)}")
    return notes


def _describe(kind: Kind, column: Column) -> str:
    if isinstance(column, Categories):
        description = f"category, {len(column.names):,} values"
        if len(column.names) > MAX_CATEGORIES:
            description += f", the commonest {MAX_CATEGORIES} kept"
        return description
    if kind == "number":
        empty = np.isnan(column).sum()
        return f"number, {empty:,} empty" if empty else "number"
    return f"left out ({kind})"


def _groups(codes: np.ndarray) -> np.ndarray:
    """Empty cells all have the code -1, but do not belong together: each becomes a group of its own."""
    own_groups = -1 - np.arange(len(codes))
    return np.where(codes < 0, own_groups, codes)


def _row_names(rows: np.ndarray) -> np.ndarray | None:
    if len(rows) > MAX_NAMED_ROWS:
        return None
    return np.char.add("data row ", (rows + 1).astype(str))


def _encode(
    features: dict[str, Column], labelled_rows: np.ndarray, target: str | None, decimal: str, train: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """Every sample's inputs, and the fields of `Spec`. Only the samples in `train` decide how columns are encoded."""
    encoding = fit_encoding(features, labelled_rows[train])
    inputs = encode_rows(encoding.columns, features)[labelled_rows]
    stored = {"target": target, "decimal": decimal, "columns": encoding.columns}
    return inputs, {"table": stored, "mean": encoding.mean, "std": encoding.std}
