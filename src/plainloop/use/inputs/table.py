"""New inputs from a table's file or a DataFrame. Each column is read as it was in training."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from plainloop.base.errors import UserError, listed
from plainloop.data.source import plain
from plainloop.data.spec import Spec
from plainloop.data.table import rule_1
from plainloop.data.table.categories import Categories, Spellings
from plainloop.data.table.columns import Parser
from plainloop.data.table.features import CategoryInput, Input, encode_rows, inputs_of, kinds_of, trained_marks
from plainloop.data.table.files import frame_chunks, read_chunks
from plainloop.data.table.kinds import ID_NAME
from plainloop.data.table.labels import scored_labels, target_names
from plainloop.data.table.layout import Layout, layout_in
from plainloop.data.table.numbers import DecimalMarks
from plainloop.data.table.rows import (
    Rows,
    find_column,
    find_columns,
    matching_columns,
    named_by_position,
)
from plainloop.data.table.surprises import Surprises
from plainloop.data.table.totals import without_totals
from plainloop.use.inputs.chunk import Chunk


def read_table(
    source: object, spec: Spec, data_config: dict[str, Any], labelled: bool, notes: list[str]
) -> Iterator[Chunk]:
    stored = spec.table or {}
    inputs = inputs_of(stored)
    kinds = kinds_of(inputs)
    targets = target_names(stored["target"]) if labelled else []
    for name in targets:
        kinds[name] = "category" if spec.classes else "number"
    spellings: Spellings = "keep" if spec.read_rule == 1 else data_config.get("spellings", "auto")
    marks = DecimalMarks(data_config.get("decimal", "auto"), trained_marks(stored))
    parser = Parser(kinds, marks, spec.read_rule, stored.get("separator", ""))
    surprises = Surprises()
    unlabelled = 0
    empty_rows = 0
    row_count = 0

    if isinstance(source, Path):
        chunks = _file_chunks(source, list(kinds), layout_in(data_config), stored, notes)
        if spec.read_rule > 1:
            chunks = _without_totals(chunks, inputs, notes)
    else:
        chunks = frame_chunks(source)
    for all_columns in chunks:
        rows = all_columns.renamed(dict(zip(kinds, find_columns(list(kinds), all_columns.cells))))
        row_count += len(rows)
        empty_rows = rows.numbers[-1] - row_count  # with any row of totals above it
        columns = parser.parse(rows)
        for name, column in columns.items():
            if spec.read_rule == 1 and isinstance(column, Categories):
                columns[name] = rule_1.as_keys(column)
        surprises.add_all(inputs, columns, rows, spellings)
        features = encode_rows(inputs, columns, spellings)
        if not labelled:
            id_name = _id_column(all_columns, data_config.get("id"), stored.get("id"))
            yield Chunk(features, keys=_keys(all_columns, id_name))
            continue
        labels = scored_labels(rows, {name: columns[name] for name in targets}, spec.classes)
        unlabelled += len(rows) - len(labels.rows)
        if len(labels.rows) > 0:
            yield Chunk(features[labels.rows], labels.values, [rows.name_of(row) for row in labels.rows])

    if empty_rows and not labelled:
        notes.append(f"Rows that are empty, and get no prediction: {empty_rows:,}. The column `row` counts them")
    if unlabelled:
        notes.append(f"Left out {unlabelled:,} rows with no target")
    notes += surprises.lines()


def _file_chunks(
    path: Path, wanted: list[str], layout: Layout, stored: dict[str, Any], notes: list[str]
) -> Iterator[Rows]:
    """A file with no header has the training file's columns, with or without its targets."""
    for rows in read_chunks(path, wanted, layout, notes):
        if layout.has_header:
            yield rows
            continue
        if "header" not in stored:
            raise UserError("This run did not store its columns' order. Give the file a header.")
        names = layout.header if isinstance(layout.header, list) else stored["header"]
        without_targets = [str(name) for name in names if str(name) not in target_names(stored["target"])]
        if len(rows.cells) == len(without_targets):
            note = f"Took the file's columns to be {listed(without_targets, at_most=12)}"
            if note not in notes:
                notes.append(note)
            yield named_by_position(rows, without_targets)
        else:
            yield named_by_position(rows, [str(name) for name in names])


def _without_totals(chunks: Iterator[Rows], inputs: list[Input], notes: list[str]) -> Iterator[Rows]:
    last = next(chunks, None)
    if last is None:
        return
    for rows in chunks:
        yield last
        last = rows

    categories = [each for each in inputs if isinstance(each, CategoryInput)]
    yield without_totals(last, {plain(value) for category in categories for value in category.values}, notes)


def _id_column(rows: Rows, chosen: str | None, trained: str | None) -> str | None:
    if chosen is not None and plain(chosen) != plain(trained):  # it was typed for this file
        return find_column(chosen, rows.cells)
    found = matching_columns([trained] if trained else [], rows.cells)
    named_as_id = [name for name in rows.cells if ID_NAME.search(name) and not name.startswith("Unnamed")]
    return next(iter([*found.values(), *named_as_id]), None)


def _keys(rows: Rows, name: str | None) -> dict[str, np.ndarray]:
    """What joins a prediction to its row: the id as it was typed, if there is one, and the row's number."""
    if name is None:
        return {"row": rows.numbers}
    ids = rows.cells[name].fill_null("").to_numpy(zero_copy_only=False)
    if name == "row" or name.startswith(("prediction", "probability_")):
        name = f"input_{name}"
    return {name: ids, "row": rows.numbers}
