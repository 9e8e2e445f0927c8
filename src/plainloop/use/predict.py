"""`plainloop predict`: a CSV row for each input, in order."""

import csv
import re
from pathlib import Path

import numpy as np

from plainloop.base.errors import UserError, listed
from plainloop.reports.text import spreadsheet_text
from plainloop.runs.files import replacing
from plainloop.use.trained import Trained

OWN_HEADER = re.compile(r"""(file,|(([^,]*|".*"),)?row,)?"?prediction""")


def write_predictions(trained: Trained, source: Path, output: Path, notes: list[str]) -> int:
    """Returns the number of rows. `notes` gains what the user should know about them."""
    if output.suffix.lower() in (".xlsx", ".xls", ".parquet", ".json", ".tsv", ".gz", ".zip", ".bz2", ".xz", ".npy"):
        raise UserError(f"Predictions are written as CSV, which {output.name} would not be. Give it the suffix .csv")
    if output.exists() and not _may_replace(output, source):
        raise UserError(f"{output} exists and is not an earlier prediction. Choose another output, or delete it.")
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    guarded: set[str] = set()
    with replacing(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for columns in trained.predict_chunks(source, notes):
            if count == 0:
                writer.writerow(map(spreadsheet_text, columns))
            cells = [_cells(column, guarded) for column in columns.values()]
            writer.writerows(zip(*cells))
            count += len(cells[0])
    if guarded:
        examples = listed([repr(text) for text in sorted(guarded)], at_most=3)
        notes.append(f"A spreadsheet would run {examples} as a formula, so each has a ' before it")
    return count


def _may_replace(output: Path, source: Path) -> bool:
    if source.exists() and output.samefile(source):
        return False
    with output.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.readline(1000)
    return not start or OWN_HEADER.match(start) is not None


def _cells(column: np.ndarray, guarded: set[str]) -> list[object]:
    if column.ndim > 1:  # a class number for each token or pixel, row by row
        return [" ".join(map(str, labels)) for labels in column.reshape(len(column), -1).tolist()]
    if column.dtype == np.float32:
        return [f"{value:.7g}" for value in column.tolist()]
    if column.dtype == np.float64:
        return [f"{value:.10g}" for value in column.tolist()]
    if column.dtype.kind == "i":
        return column.tolist()
    texts = column.tolist()
    safe_texts = {text: spreadsheet_text(text) for text in set(texts)}
    guarded.update(text for text, safe in safe_texts.items() if safe != text)
    return [safe_texts[text] for text in texts]
