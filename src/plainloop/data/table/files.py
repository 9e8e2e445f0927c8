"""Read CSV, TSV, Parquet or xlsx into columns of trimmed text. Empty cells are null; empty rows are dropped."""

import csv
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from plainloop.base.errors import UserError
from plainloop.data.source import PADDING, plain
from plainloop.data.table.cells import NULL, plain_numbers

Cells = dict[str, pa.StringArray]  # by the column's name
RawRow = Sequence[object]  # text from a CSV file; also numbers, dates or None from a spreadsheet
HEAD_ROWS = 50  # how far down the header may be
HEAD_BYTES = 2**20  # a wide table's first few lines say enough
CHUNK_ROWS = 2**14
EMPTY = pa.scalar("")


@dataclass
class Rows:
    cells: Cells
    semicolons: bool = False  # whether they separate the file's cells, which bears on its decimal mark

    def __len__(self) -> int:
        first_column = next(iter(self.cells.values()))
        return len(first_column)

    @cached_property
    def plain_numbers(self) -> dict[str, np.ndarray]:
        """The columns that need none of the patterns for other spellings, which are slow."""
        by_column = {name: plain_numbers(cells) for name, cells in self.cells.items()}
        return {name: values for name, values in by_column.items() if values is not None}


@dataclass
class Header:
    names: RawRow
    row: int
    matches: int  # how many of the wanted names it has
    width: int  # how many of its cells are filled


@dataclass
class CsvLayout:
    separator: str
    header: Header
    lines_before_data: int


@dataclass
class Sheet:
    header: Header
    data_rows: Iterator[RawRow]


def read_chunks(path: Path, wanted: Collection[str]) -> Iterator[Rows]:
    """The file's rows, a chunk at a time. Its header is the row that has the `wanted` names."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a CSV, TSV, Parquet or xlsx file.")
    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path.suffix} files are not read. Save {path.name} as xlsx or CSV.")
    wanted_names = {plain(name) for name in wanted}
    try:
        if suffix in (".parquet", ".pq"):
            yield from _read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            yield from _read_xlsx(path, wanted_names)
        else:
            yield from _read_csv(path, wanted_names)
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from None
    except (csv.Error, pa.ArrowException, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read as a table: {str(error)[:300]}. Mend the file there.") from None


def frame_chunks(frame: object) -> list[Rows]:
    """The same for a table in memory: a DataFrame, or a dict of columns."""
    batches = pa.table(frame).combine_chunks().to_batches(CHUNK_ROWS)
    return [Rows(_clean(batch.column_names, batch.columns)) for batch in batches]


def _clean(header: RawRow, columns: list[pa.Array]) -> Cells:
    columns = [_as_text(column) for column in columns]
    row_is_filled = reduce(pc.or_, [column.is_valid() for column in columns])
    if row_is_filled.false_count > 0:
        columns = [column.filter(row_is_filled) for column in columns]
    return dict(zip(_column_names(header), columns))


def _as_text(column: pa.Array) -> pa.StringArray:
    try:
        text = pc.utf8_trim(column.cast(pa.string()), PADDING)
    except pa.ArrowInvalid as error:
        if pa.types.is_timestamp(column.type):  # an unknown time zone; any other type fails only on its bytes
            raise
        raise UnicodeError(error) from None
    return pc.if_else(pc.equal(text, EMPTY), NULL, text)


def _column_names(header: RawRow) -> list[str]:
    names = []
    seen = set()
    for number, cell in enumerate(header, start=1):
        name = str(cell or "").strip(PADDING)
        if not name:
            name = f"Unnamed {number}"
        if plain(name) in seen:
            raise UserError(f"Two columns are named {name!r}. Rename one.")
        seen.add(plain(name))
        names.append(name)
    return names


def _find_header(rows: Sequence[RawRow], wanted: set[str]) -> Header:
    """The first row with the most `wanted` names. A title fills too few cells to be the header."""
    if not rows:
        return Header(names=[], row=0, matches=0, width=0)
    widths = [sum(1 for cell in row if cell is not None and str(cell).strip(PADDING)) for row in rows]
    headers = []
    for index, row in enumerate(rows):
        if widths[index] > max(widths) / 2:
            matches = len(wanted.intersection(plain(cell) for cell in row if cell is not None))
            headers.append(Header(names=row, row=index, matches=matches, width=widths[index]))
            if matches == len(wanted):
                break
    return max(headers, key=lambda header: header.matches, default=Header(rows[0], row=0, matches=0, width=0))


def _read_csv(path: Path, wanted: set[str]) -> Iterator[Rows]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = file.readlines(HEAD_BYTES)[:HEAD_ROWS]
    layouts = []
    for separator in (",", ";", "\t", "|"):
        with suppress(csv.Error):  # with the wrong one, a wide table's line is one cell, and too long
            layouts.append(_csv_layout(head, separator, wanted))
    if not layouts:
        raise csv.Error(f"a cell has over {csv.field_size_limit():,} characters, perhaps after a stray quote")
    layout = max(layouts, key=_layout_score)
    if not layout.header.names:
        raise UserError(f"{path} is empty. It needs a header row and data.")
    for batch in _open_csv(path, layout):
        yield Rows(_clean(layout.header.names, batch.columns), semicolons=layout.separator == ";")


def _csv_layout(head: list[str], separator: str, wanted: set[str]) -> CsvLayout:
    reader = csv.reader(head, delimiter=separator)
    rows = []
    last_lines = []  # a quoted cell can span lines, so rows and lines may differ
    for row in reader:
        rows.append(row)
        last_lines.append(reader.line_num)
    header = _find_header(rows, wanted)
    return CsvLayout(separator, header, lines_before_data=last_lines[header.row] if rows else 0)


def _layout_score(layout: CsvLayout) -> tuple[int, int, int]:
    """Prefer more of the wanted names, then an earlier header, then a wider one."""
    header = layout.header
    row = header.row
    if header.width <= 1:  # a wrong separator leaves the first line as one cell, which must not win by being early
        row = HEAD_ROWS
    return header.matches, -row, header.width


def _open_csv(path: Path, layout: CsvLayout) -> pyarrow.csv.CSVStreamingReader:
    """The data rows as bytes. `_as_text` decodes them, where a failure cannot be mistaken for a malformed row."""

    def skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
        if row.text.strip(PADDING + layout.separator):
            return "error"
        return "skip"

    positions = [str(i) for i in range(len(layout.header.names))]  # the header's own names may be empty or repeated
    block_size = min(max(2**20, 2**12 * len(positions)), 2**30)  # each block costs a few calls for each column
    read_options = pyarrow.csv.ReadOptions(
        use_threads=False, skip_rows=layout.lines_before_data, column_names=positions, block_size=block_size
    )
    parse_options = pyarrow.csv.ParseOptions(
        delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=skip_if_blank
    )
    convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.binary()))
    return pyarrow.csv.open_csv(path, read_options, parse_options, convert_options)


def _read_parquet(path: Path) -> Iterator[Rows]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(CHUNK_ROWS):
        flat = batch.select([field.name for field in batch.schema if not pa.types.is_nested(field.type)])
        yield Rows(_clean(flat.column_names, flat.columns))


def _read_xlsx(path: Path, wanted: set[str]) -> Iterator[Rows]:
    import openpyxl

    with path.open("rb") as file:
        workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        sheets = [_sheet(worksheet.iter_rows(values_only=True), wanted) for worksheet in workbook.worksheets]
        sheet = max(sheets, key=_sheet_score)
        names = sheet.header.names
        if not names:
            return
        while chunk := list(islice(sheet.data_rows, CHUNK_ROWS)):
            columns = [_sheet_column(chunk, index) for index in range(len(names))]
            yield Rows(_clean(names, columns))


def _sheet(rows: Iterator[RawRow], wanted: set[str]) -> Sheet:
    head = list(islice(rows, HEAD_ROWS))
    header = _find_header(head, wanted)
    return Sheet(header, data_rows=chain(head[header.row + 1 :], rows))


def _sheet_score(sheet: Sheet) -> tuple[int, bool]:
    """Prefer more of the wanted names, then a table to a single column of notes."""
    return sheet.header.matches, sheet.header.width > 1


def _sheet_column(rows: list[RawRow], index: int) -> pa.StringArray:
    cells: list[str | None] = []
    for row in rows:
        if index < len(row) and row[index] is not None:  # a row may end before the header does
            cells.append(str(row[index]))
        else:
            cells.append(None)
    return pa.array(cells, pa.string())
