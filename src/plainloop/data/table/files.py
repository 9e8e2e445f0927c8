"""Read a table's file, or a DataFrame, as chunks of rows."""

import csv
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from plainloop.base.errors import UserError, listed
from plainloop.data.table import rule_1
from plainloop.data.table.csv_files import read_csv
from plainloop.data.table.header import column_names
from plainloop.data.table.layout import CHUNK_ROWS, Layout
from plainloop.data.table.rows import Rows, as_text, joined, without_empty_rows
from plainloop.data.table.sheets import read_xlsx
from plainloop.data.table.totals import without_totals

NOT_READ = (".xls", ".ods", ".numbers", ".dta", ".sav", ".rds", ".rdata", ".sas7bdat", ".feather", ".tar.gz", ".tgz")
DAMAGED = (csv.Error, pa.ArrowException, zipfile.BadZipFile, EOFError, lzma.LZMAError, zlib.error, OSError)


def read_file(path: Path, wanted: Sequence[str], layout: Layout, notes: list[str]) -> Rows:
    chunks = list(read_chunks(path, wanted, layout, notes))
    if not chunks:
        raise UserError(f"{path} has no data rows below its header.")
    if layout.read_rule == 1:
        return rule_1.without_total(joined(chunks))
    return without_totals(joined(chunks), known_values=set(), notes=notes)


def read_chunks(path: Path, wanted: Sequence[str], layout: Layout, notes: list[str]) -> Iterator[Rows]:
    """The rows that hold something. The header is the row with the `wanted` names; `notes` gets what is left out."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the path of a CSV, TSV, Parquet or xlsx file.")
    suffix = path.suffix.lower()
    if path.name.lower().endswith(NOT_READ):
        raise UserError(f"{path.name} is in a format that is not read. Save the table as xlsx or CSV.")
    if suffix in (".parquet", ".pq"):
        chunks = _read_parquet(path, notes)
    elif suffix in (".xlsx", ".xlsm"):
        chunks = read_xlsx(path, wanted, layout, notes)
    else:
        chunks = read_csv(path, wanted, layout, notes)

    try:
        for chunk in _numbered(chunks):
            filled = without_empty_rows(chunk)
            if len(filled) > 0:
                yield filled
    except UnicodeError:
        raise UserError(
            f"{path} is not {layout.encoding} text. Name its encoding: add data.encoding=cp1252 for Excel's plain "
            "CSV from Western Europe or America, data.encoding=utf-16 for its 'Unicode text', or "
            "data.encoding=utf-8 for most others."
        ) from None
    except DAMAGED as error:
        raise UserError(f"{path} cannot be read as a table: {str(error)[:300]}. Mend the file there.") from None


def _numbered(chunks: Iterator[Rows]) -> Iterator[Rows]:
    """Each chunk comes numbered from 1."""
    count = 0
    for chunk in chunks:
        chunk.numbers += count
        count += len(chunk)
        yield chunk


def _read_parquet(path: Path, notes: list[str]) -> Iterator[Rows]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    nested = [field.name for field in file.schema_arrow if pa.types.is_nested(field.type)]
    if nested:
        notes.append(f"Left out the columns that hold lists or records: {listed(nested)}")
    for batch in file.iter_batches(CHUNK_ROWS):
        yield _typed_rows(batch)


def _typed_rows(batch: pa.RecordBatch) -> Rows:
    rows = Rows(cells={}, numbers=np.arange(1, len(batch) + 1))
    for name, column in zip(column_names(batch.column_names), batch.columns):
        if pa.types.is_nested(column.type):
            continue
        rows.cells[name] = as_text(column)
        if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
            rows.typed.add(name)
    return rows


def frame_chunks(frame: Any) -> Iterator[Rows]:
    """A DataFrame, an Arrow table or a dict of columns. Every row is kept, even an empty one."""
    if hasattr(frame, "reset_index") and any(frame.index.names):  # pandas, whose index may be an input or the id
        frame = frame.reset_index(allow_duplicates=True)
    try:
        if hasattr(frame, "items"):
            columns = [_as_array(values) for _, values in frame.items()]
            table = pa.table(columns, names=[str(name) for name in frame])
        else:
            table = pa.table(frame)
    except (TypeError, ValueError):
        raise UserError("This run takes a table: a path, a DataFrame, or a dict of equally long lists.") from None
    return _numbered(_typed_rows(batch) for batch in table.combine_chunks().to_batches(CHUNK_ROWS) if len(batch))


def _as_array(values: Any) -> pa.Array:
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # Python objects of several types, such as [7, "ask"]
        return pa.array([None if value is None else str(value) for value in values])
