"""Read a sheet of an xlsx workbook."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from plainloop.base.errors import UserError, listed
from plainloop.base.quoting import override
from plainloop.data.source import plain
from plainloop.data.table.header import (
    HEAD_ROWS,
    Header,
    RawRow,
    column_names,
    find_header,
    numbered_names,
    require_real_header,
    title_notes,
)
from plainloop.data.table.layout import CHUNK_ROWS, Layout
from plainloop.data.table.rows import Rows, as_text

MERGED_CELLS = re.compile(rb'mergeCell ref="(?P<range>[A-Z]+(?P<top>\d+):[A-Z]+(?P<bottom>\d+))"')


@dataclass
class Sheet:
    name: str
    number: int  # from 1
    head: list[RawRow]
    rest: Iterator[RawRow]
    header: Header

    @property
    def score(self) -> tuple[int, bool]:
        """Prefer more of the wanted names, then a table to a single column of notes."""
        return self.header.matches, self.header.width > 1


def read_xlsx(path: Path, wanted: Sequence[str], layout: Layout, notes: list[str]) -> Iterator[Rows]:
    import openpyxl

    with path.open("rb") as file:
        sheets: list[Sheet] = []
        for worksheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            if layout.read_rule > 1:
                worksheet.reset_dimensions()  # some programs add rows without raising the size that a sheet declares
            rows = worksheet.iter_rows(values_only=True)
            head = list(islice(rows, HEAD_ROWS))
            header = find_header(head, wanted if layout.has_header else [])
            sheets.append(Sheet(worksheet.title, len(sheets) + 1, head, rows, header))
        if layout.sheet is None:
            sheet = _likeliest(sheets, path, notes)
        else:
            sheet = _chosen(sheets, path, layout.sheet)
        if sheet.header.width == 0:
            return

        if layout.read_rule > 1:
            _require_no_merged_rows(path, sheet)
        width = max(len(row) for row in sheet.head)
        if not layout.has_header:
            yield from in_chunks(chain(sheet.head, sheet.rest), numbered_names(width))
            return
        if layout.header == "auto":
            require_real_header(sheet.header, sheet.head, wanted)
        notes += title_notes(sheet.header, sheet.head)
        unnamed = [None] * (width - len(sheet.header.cells))
        names = column_names([*sheet.header.cells, *unnamed])
        yield from in_chunks(chain(sheet.head[sheet.header.row + 1 :], sheet.rest), names)


def _require_no_merged_rows(path: Path, sheet: Sheet) -> None:
    """Only the first of such cells holds the value. openpyxl does not tell of them when it reads row by row."""
    with zipfile.ZipFile(path) as archive:
        part = f"xl/worksheets/sheet{sheet.number}.xml"
        content = archive.read(part) if part in archive.namelist() else b""
    for match in MERGED_CELLS.finditer(content):
        if sheet.header.row + 1 < int(match["top"]) < int(match["bottom"]):
            raise UserError(
                f"In the sheet {sheet.name!r} of {path.name}, the cells {match['range'].decode()} are merged, so only "
                "the first has their value. Unmerge and fill them; in pandas, save with merge_cells=False."
            )


def _likeliest(sheets: list[Sheet], path: Path, notes: list[str]) -> Sheet:
    best = max(sheets, key=lambda sheet: sheet.score)
    others = [sheet.name for sheet in sheets if sheet is not best and sheet.score == best.score]
    if others:
        notes.append(
            f"Read the sheet {best.name!r} of {path.name}, and left out {listed([repr(name) for name in others])}. "
            f"To choose another, add {override('data.sheet', others[0])}"
        )
    return best


def _chosen(sheets: list[Sheet], path: Path, choice: str | int) -> Sheet:
    for sheet in sheets:
        if plain(sheet.name) == plain(choice):
            return sheet
    if isinstance(choice, int) and 1 <= choice <= len(sheets):
        return sheets[choice - 1]
    names = [repr(sheet.name) for sheet in sheets]
    raise UserError(
        f"{path} has no sheet {str(choice)!r}, only {listed(names, at_most=20)}. "
        f"Choose one, as in {override('data.sheet', sheets[0].name)}"
    )


def in_chunks(rows: Iterator[RawRow], names: list[str]) -> Iterator[Rows]:
    while raw_rows := list(islice(rows, CHUNK_ROWS)):
        chunk = Rows(cells={}, numbers=np.arange(1, len(raw_rows) + 1))
        for index, name in enumerate(names):
            values = [row[index] if index < len(row) else None for row in raw_rows]  # a row may end early
            texts = [None if value is None else str(value) for value in values]
            chunk.cells[name] = as_text(pa.array(texts, pa.string()))
            if any(isinstance(value, float) for value in values):
                chunk.typed.add(name)
        yield chunk
