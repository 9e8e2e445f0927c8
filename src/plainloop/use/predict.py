"""`plainloop predict`: a CSV row for each input, in order."""

import csv
from functools import lru_cache
from pathlib import Path
from typing import Any

from plainloop.base.errors import UserError
from plainloop.reports.text import spreadsheet_text
from plainloop.runs.files import replacing
from plainloop.use.trained import Trained

CELL: dict[str, Any] = {"float32": "%.7g".__mod__, "float64": "%.10g".__mod__}
TEXT = lru_cache(maxsize=4096)(spreadsheet_text)


def write_predictions(trained: Trained, source: Path, output: Path) -> int:
    if output.exists():
        with output.open(encoding="utf-8-sig", errors="replace") as file:
            ours = file.read(16).startswith(("prediction", "file,prediction")) or not output.stat().st_size
        if not ours or output.samefile(source if source.exists() else "."):
            raise UserError(f"{output} exists and is not an earlier prediction. Choose another output, or delete it.")
    output.parent.mkdir(parents=True, exist_ok=True)
    rows = 0
    with replacing(output) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for columns in trained.predict_chunks(source):
            if not rows:
                writer.writerow(columns)
            cells = [map(CELL.get(c.dtype.name, TEXT), c.tolist()) for c in columns.values()]
            writer.writerows(zip(*cells))
            rows += len(columns["prediction"])
    return rows
