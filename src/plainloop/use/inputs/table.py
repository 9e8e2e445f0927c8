"""New inputs from a table's file or a DataFrame."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from plainloop.data.pipeline.targets import class_indices
from plainloop.data.table.cells import DecimalMarks, category_key
from plainloop.data.table.columns import find_columns, labels_of, parse_columns
from plainloop.data.table.features import encode_rows
from plainloop.data.table.files import Rows, frame_chunks, read_chunks
from plainloop.data.table.kinds import Kind
from plainloop.use.inputs.chunk import Chunk


def read_table(
    source: object, stored: dict[str, Any], classes: list[str] | None, decimal: str, labelled: bool
) -> Iterator[Chunk]:
    """`stored` is the run's `Spec.table`. Each column is read as it was in training: nothing is guessed again."""
    kinds = _input_kinds(stored)
    if labelled:
        kinds[stored["target"]] = "category" if classes else "number"
    marks = DecimalMarks(decimal)
    first_row = 1
    for rows in _read_columns(source, list(kinds)):
        columns = parse_columns(rows, kinds, marks, first_row)
        inputs = encode_rows(stored["columns"], columns)
        if labelled:
            labels = labels_of(columns[stored["target"]])
            if len(labels.rows) > 0:
                targets = class_indices(labels.values, classes, category_key) if classes else labels.values
                names = [f"data row {first_row + row}" for row in labels.rows]
                yield Chunk(inputs[labels.rows], targets, names)
        else:
            yield Chunk(inputs)
        first_row += len(rows)


def _input_kinds(stored: dict[str, Any]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for column in stored["columns"]:
        kinds[column["name"]] = "category" if "values" in column else "number"
    return kinds


def _read_columns(source: object, names: list[str]) -> Iterator[Rows]:
    """Chunks that have rows, with only these columns, under the names that they had in training."""
    chunks: Iterable[Rows]
    if isinstance(source, Path):
        chunks = read_chunks(source, names)
    else:
        chunks = frame_chunks(source)
    for rows in chunks:
        cells = {name: rows.cells[spelling] for name, spelling in zip(names, find_columns(names, rows.cells))}
        if len(rows) > 0:
            yield Rows(cells, rows.semicolons)
