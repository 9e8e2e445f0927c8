"""`plainloop predict`: a CSV row for each input, in order."""

import csv
from functools import lru_cache
from pathlib import Path

import numpy as np

from plainloop.base.errors import UserError
from plainloop.reports.text import spreadsheet_text
from plainloop.runs.files import replacing
from plainloop.use.trained import Trained

cached_text = lru_cache(maxsize=4096)(spreadsheet_text)  # the same few class names fill a column


def write_predictions(trained: Trained, source: Path, output: Path) -> int:
    """Returns the number of rows."""
    if output.exists() and not _may_replace(output, source):
        raise UserError(f"{output} exists and is not an earlier prediction. Choose another output, or delete it.")
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with replacing(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for columns in trained.predict_chunks(source):
            if count == 0:
                writer.writerow(columns)
            writer.writerows(zip(*[_cells(column) for column in columns.values()]))
            count += len(columns["prediction"])
    return count


def _may_replace(output: Path, source: Path) -> bool:
    if source.exists() and output.samefile(source):
        return False
    with output.open(encoding="utf-8-sig", errors="replace") as file:
        start = file.read(16)
    return not start or start.startswith(("prediction", "file,prediction"))


def _cells(column: np.ndarray) -> list[object]:
    if column.ndim > 1:  # a class number for each token or pixel, row by row
        return [" ".join(map(str, labels)) for labels in column.reshape(len(column), -1).tolist()]
    if column.dtype == np.float32:
        return [f"{value:.7g}" for value in column.tolist()]
    if column.dtype == np.float64:
        return [f"{value:.10g}" for value in column.tolist()]
    return [cached_text(value) for value in column.tolist()]
