"""Read a text file whose cells are separated by commas, or by another character. It may be compressed."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from plainloop.base.errors import UserError
from plainloop.data.source import PADDING
from plainloop.data.table.header import (
    HEAD_ROWS,
    Header,
    column_names,
    filled_cells,
    find_header,
    numbered_names,
    require_real_header,
    title_notes,
)
from plainloop.data.table.layout import Layout
from plainloop.data.table.rows import Rows, as_text, find_columns
from plainloop.data.table.sheets import in_chunks

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", r"\t": "\t", "space": " "}
USUAL_SEPARATORS = [",", ";", "\t", "|"]
HEAD_BYTES = 2**20  # a wide table's first few lines say enough


@dataclass
class Head:
    """The file's first rows, as one separator splits them."""

    separator: str
    rows: list[list[str]]
    last_lines: list[int]  # of each row: a quoted cell can span lines
    header: Header


def read_csv(path: Path, wanted: Sequence[str], layout: Layout, notes: list[str]) -> Iterator[Rows]:
    with _open_text(path, layout.encoding) as file:
        lines = file.readlines(HEAD_BYTES)[:HEAD_ROWS]
    if not "".join(lines).strip(PADDING):
        raise UserError(f"{path} is empty. It needs a header row and data.")
    if "\0" in lines[0]:  # UTF-16 passes for UTF-8, with a zero after each letter
        raise UnicodeError
    lines[0] = lines[0].removeprefix("\N{BYTE ORDER MARK}")
    head = _split_head(lines, wanted, layout)

    if layout.has_header:
        if layout.header == "auto":
            require_real_header(head.header, head.rows, wanted)
        notes += title_notes(head.header, head.rows)
        names = column_names(_header_cells(head))
        find_columns(wanted, names)  # now, since a wrong separator would otherwise show as some malformed row
        lines_before_data = head.last_lines[head.header.row]
    else:
        names = numbered_names(len(head.header.cells))
        lines_before_data = 0

    if head.separator == " ":
        yield from _read_aligned(path, layout.encoding, names, lines_before_data)
    else:
        yield from _read_separated(path, layout.encoding, names, lines_before_data, head.separator)


def _open(path: Path) -> IO[bytes]:
    suffix = path.suffix.lower()
    if suffix == ".gz":
        return cast(IO[bytes], gzip.open(path))
    if suffix == ".bz2":
        return bz2.open(path)
    if suffix == ".xz":
        return lzma.open(path)
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
            if len(names) != 1:
                raise UserError(f"{path} holds {len(names)} files. Unpack it, and give the table's own path.")
            return archive.open(names[0])  # it stays open without the archive
    return path.open("rb")


def _open_text(path: Path, encoding: str) -> IO[str]:
    try:
        codecs.lookup(encoding)
    except LookupError:
        raise UserError(f"data.encoding={encoding} is unknown. Python's names are utf-8, cp1252 and so on.") from None
    return io.TextIOWrapper(_open(path), encoding, newline="")


def _split_head(lines: list[str], wanted: Sequence[str], layout: Layout) -> Head:
    separators = USUAL_SEPARATORS
    if layout.separator is not None:
        separators = [SEPARATORS.get(layout.separator, layout.separator)]
        if len(separators[0].encode()) != 1 or separators[0] in '"\r\n':
            raise UserError("data.separator takes one ASCII character, or comma, semicolon, tab or space.")

    heads = []
    for separator in separators:
        with suppress(csv.Error):  # with the wrong one, a wide table's line is one cell, and too long
            heads.append(_split_by(separator, lines, wanted if layout.has_header else []))
    if not heads:
        raise csv.Error(f"a cell has over {csv.field_size_limit():,} characters, perhaps after a stray quote")
    return max(heads, key=_score_by_header if layout.has_header else _score_by_rows)


def _split_by(separator: str, lines: list[str], wanted: Sequence[str]) -> Head:
    if separator == " ":
        reader = csv.reader(map(str.strip, lines), delimiter=" ", skipinitialspace=True)
    else:
        reader = csv.reader(lines, delimiter=separator)
    rows = []
    last_lines = []
    for row in reader:
        rows.append(row)
        last_lines.append(reader.line_num)
    return Head(separator, rows, last_lines, find_header(rows, wanted))


def _score_by_header(head: Head) -> tuple[int, ...]:
    """Prefer more of the wanted names, then an earlier header, then a wider one."""
    header = head.header
    row = header.row
    if header.width <= 1:  # a wrong separator leaves the first line as one cell, which must not win by being early
        row = HEAD_ROWS
    return header.matches, -row, header.width


def _score_by_rows(head: Head) -> tuple[int, ...]:
    """Prefer one that splits all rows alike. If a comma and another both do, the commas are decimal marks."""
    lengths = {len(row) for row in head.rows if filled_cells(row)}
    splits_alike = len(lengths) == 1 and lengths != {1}
    return splits_alike, splits_alike and head.separator != ",", head.header.width


def _header_cells(head: Head) -> list[object]:
    """With an unnamed column, if every row below is one cell longer."""
    cells = list(head.header.cells)
    rows = [row for row in head.rows[head.header.row + 1 :] if filled_cells(row)]
    if not rows or any(len(row) != len(cells) + 1 for row in rows):
        return cells
    if not any(filled_cells(row[-1:]) for row in rows):  # each row ends in a separator
        return [*cells, None]
    first_cells = {row[0] for row in rows}
    if len(first_cells) == len(rows) and head.separator != ",":  # with commas, the extra one may be a decimal mark
        return [None, *cells]  # R's write.table gives the rows' names no heading
    return cells


def _read_separated(path: Path, encoding: str, names: list[str], skip: int, separator: str) -> Iterator[Rows]:
    """The cells arrive as bytes. `as_text` decodes them, where a failure cannot be mistaken for a malformed row."""

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(PADDING + separator):
            return "error"
        return "skip"

    block_size = min(max(2**20, 2**12 * len(names)), 2**30)  # each block costs a few calls for each column
    read_options = pyarrow.csv.ReadOptions(
        use_threads=False, skip_rows=skip, column_names=names, block_size=block_size, encoding=encoding
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
    )
    convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary()))
    last_cell = b""
    with _open(path) as file:
        for batch in pyarrow.csv.open_csv(file, read_options, parse_options, convert_options):
            if len(batch) > 0:
                cells = {name: as_text(column) for name, column in zip(names, batch.columns)}
                _require_no_swallowed_rows(batch, separator)
                yield Rows(cells, np.arange(1, len(batch) + 1), separator if len(names) > 1 else "")
                last_cell = batch.columns[-1][-1].as_py()
    if last_cell.endswith(b"\n") and separator.encode() in last_cell.partition(b"\n")[2]:
        start = last_cell[:40].decode(errors="replace")
        raise csv.Error(f"the quote before {start!r} is never closed, so the rest of the file is one cell")


def _require_no_swallowed_rows(batch: pa.RecordBatch, separator: str) -> None:
    """Between two stray quotes, whole rows become one cell. Prose rarely has the table's separators in every line."""
    if batch.num_columns < 3:
        return
    for column in batch.columns:
        spans_lines = pc.match_substring(column, "\n")
        if spans_lines.true_count == 0:
            continue
        for cell in column.filter(spans_lines).to_pylist():
            first_line, *inner_lines, _ = cell.split(b"\n")
            counts = [line.count(separator.encode()) for line in inner_lines]
            if len(counts) >= 2 and set(counts) == {batch.num_columns - 1}:
                start = first_line[:40].decode(errors="replace")
                raise csv.Error(f"the quote before {start!r} makes one cell of the next {len(counts) + 1} rows")


def _read_aligned(path: Path, encoding: str, names: list[str], skip: int) -> Iterator[Rows]:
    """Any number of spaces separates two cells, which Arrow's reader cannot do."""

    def whole_rows(file: IO[str]) -> Iterator[list[str]]:
        lines = (line.strip() for line in islice(file, skip, None))
        reader = csv.reader(lines, delimiter=" ", skipinitialspace=True)
        for row in reader:
            if len(row) == len(names):
                yield row
            elif row:
                raise csv.Error(f"line {skip + reader.line_num} has {len(row)} cells, not {len(names)}")

    with _open_text(path, encoding) as file:
        yield from in_chunks(whole_rows(file), names)
