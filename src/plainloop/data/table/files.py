"""Read CSV, TSV, Parquet or xlsx into columns of trimmed text. Empty cells are null; empty rows are dropped."""

import csv
import zipfile
from collections.abc import Collection, Iterator
from functools import reduce
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from plainloop.base.errors import UserError
from plainloop.data.source import PADDING, plain

Cells = dict[str, Any]  # a column's name -> its pyarrow strings
HEAD_ROWS, CHUNK_ROWS = 50, 2**14


def read_chunks(path: Path, wanted: Collection[str]) -> Iterator[tuple[Cells, bool]]:
    """Chunks of rows, and whether semicolons separate them. The header is the row that has the `wanted` names."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a CSV, TSV, Parquet or xlsx file.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path.suffix} files are not read. Save {path.name} as xlsx or CSV.")
    read = {".parquet": _parquet, ".pq": _parquet, ".xlsx": _xlsx, ".xlsm": _xlsx}.get(path.suffix.lower(), _csv)
    try:
        for names, columns, semicolons in read(path, {plain(name) for name in wanted}):
            yield clean(names, columns), semicolons
    except (UnicodeError, csv.Error, pa.ArrowException, zipfile.BadZipFile) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from None
        raise UserError(f"{path} cannot be read as a table: {str(error)[:300]}. Mend the file there.") from None


def clean(header: list[Any], columns: list[Any]) -> Cells:
    names = [str(name or "").strip(PADDING) or f"Unnamed {i}" for i, name in enumerate(header, 1)]
    if len({plain(name) for name in names}) < len(names):
        twice = next(name for i, name in enumerate(names) if plain(name) in map(plain, names[:i]))
        raise UserError(f"Two columns are named {twice!r}. Rename one.")
    columns = [pc.utf8_trim(column.cast(pa.string()), PADDING) for column in columns]
    columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
    filled = reduce(pc.or_, [column.is_valid() for column in columns])
    return {name: column.filter(filled) for name, column in zip(names, columns)}


def _header(rows: list[Any], wanted: set[str]) -> tuple[tuple[int, int], int]:
    """How good the likeliest header among `rows` is, and its index. A title fills too few cells to be one."""
    names = [[plain(cell) for cell in row if cell is not None and plain(cell)] for row in rows] or [[]]
    widest = max(map(len, names))
    full = [i for i, row in enumerate(names) if 2 * len(row) > widest] or [0]
    index = max(full, key=lambda i: len(wanted.intersection(names[i])))
    return (len(wanted.intersection(names[index])), len(names[index])), index


def _csv(path: Path, wanted: set[str]) -> Iterator[tuple[list[Any], list[Any], bool]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(islice(file, HEAD_ROWS))
    layouts = []
    for separator in ",;\t|":
        reader = csv.reader(head, delimiter=separator)
        rows = [(row, reader.line_num) for row in reader] or [([], 0)]
        (matches, width), index = _header([row for row, _ in rows], wanted)
        layouts.append(((matches, -index if width > 1 else -HEAD_ROWS, width), separator, *rows[index]))
    _, separator, names, lines = max(layouts, key=lambda layout: layout[0])
    if not names:
        raise UserError(f"{path} is empty. It needs a header row and data.")
    numbers = [str(i) for i in range(len(names))]
    parse = pyarrow.csv.ParseOptions(
        delimiter=separator,
        newlines_in_values=True,
        invalid_row_handler=lambda row: "error" if row.text.strip(PADDING + separator) else "skip",
    )
    read = pyarrow.csv.ReadOptions(use_threads=False, skip_rows=lines, column_names=numbers, block_size=2**20)
    as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string()))
    for batch in pyarrow.csv.open_csv(path, read, parse, as_text):
        yield names, batch.columns, separator == ";"


def _parquet(path: Path, wanted: set[str]) -> Iterator[tuple[list[Any], list[Any], bool]]:
    import pyarrow.parquet

    for batch in pyarrow.parquet.ParquetFile(path).iter_batches(CHUNK_ROWS):
        flat = batch.select([field.name for field in batch.schema if not pa.types.is_nested(field.type)])
        yield flat.column_names, flat.columns, False


def _xlsx(path: Path, wanted: set[str]) -> Iterator[tuple[list[Any], list[Any], bool]]:
    import openpyxl

    with path.open("rb") as file:
        sheets = []
        for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
            rows = sheet.iter_rows(values_only=True)
            head = list(islice(rows, HEAD_ROWS)) or [()]
            (matches, width), index = _header(head, wanted)
            sheets.append(((matches, width > 1), list(head[index]), chain(head[index + 1 :], rows)))
        _, names, rows = max(sheets, key=lambda sheet: sheet[0])
        while names and (chunk := list(islice(rows, CHUNK_ROWS))):
            columns = islice(zip_longest(names, *chunk), len(names))
            yield (
                names,
                [pa.array([c if c is None else str(c) for c in cells[1:]], pa.string()) for cells in columns],
                False,
            )
