"""Read the column that `data.time` names: numbers, such as years, or dates."""

import re
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from plainloop.base.errors import UserError
from plainloop.data.table.categories import Categories, as_typed
from plainloop.data.table.rows import Rows

DAY_AND_MONTH = re.compile(r"(?<![\d./-])(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}\b")  # in either order, before the year
YEAR_LAST = r"^((0?[1-9]|1[0-2])\.?|[0-3]?\d(0[1-9]|1[0-2])|(0?[1-9]|1[0-2])[0-3]\d)(19[3-9]|20[0-4])\d$"
SECONDS_A_YEAR = 365.25 * 24 * 3600
FULL_YEAR = re.compile(r"\d{4}")
NO_DATE = datetime(1, 1, 1)  # gives the parts that a cell lacks


def read_times(rows: Rows, name: str, day_first: bool | None) -> np.ndarray:
    """A number for each row, which is larger for a later one."""
    cells = rows.cells[name]
    if name in rows.plain_numbers:
        times = rows.plain_numbers[name]
        _require_no_hidden_dates(rows, name)
    else:
        try:
            stamps = cells.cast(pa.timestamp("us"))  # ISO 8601, at a small part of dateutil's time
            times = stamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
        except pa.ArrowInvalid:
            times = _parse_dates(rows, name, day_first)
    if np.isnan(times).any():
        raise UserError(
            f"data.time needs a date or a number in every row, but the column {name!r} has "
            f"{rows.cell(name, int(np.isnan(times).argmax()))}. Write it as in 2024-01-31, or remove the row."
        )
    return times


def _require_no_hidden_dates(rows: Rows, name: str) -> None:
    """As numbers, 11.2001 and 01112001 would be ordered by their month or day."""
    if pc.match_substring_regex(rows.cells[name], YEAR_LAST).false_count == 0:
        raise UserError(
            f"Column {name!r} has {rows.cell(name, 0)}, which looks like a date with the year last. "
            "For data.time, write the dates as in 2024-01-31."
        )


def _parse_dates(rows: Rows, name: str, day_first: bool | None) -> np.ndarray:
    """Seconds since 1970, or NaN."""
    column = as_typed(rows.cells[name])
    if day_first is None:
        day_first = _is_day_first(rows, name, column)
    seconds = np.array([_seconds(text, day_first) for text in column.names])
    short_years = [code for code, text in enumerate(column.names) if not FULL_YEAR.search(text)]
    if short_years and np.ptp(seconds[short_years]) > 50 * SECONDS_A_YEAR:  # some were put in the wrong century
        cell = rows.cell(name, column.first_row_of(column.names[short_years[0]]))
        raise UserError(f"Column {name!r} has {cell}, and its century is not clear. Write the years with four digits.")
    return seconds[column.codes]


def _seconds(text: str, day_first: bool) -> float:
    parts = DAY_AND_MONTH.search(text)
    if parts and int(parts[2] if day_first else parts[1]) > 12:  # dateutil would swap the two, in this cell alone
        return np.nan
    try:
        moment = parser.parse(text, default=NO_DATE, dayfirst=day_first and parts is not None)
    except (ValueError, OverflowError):
        return np.nan
    if moment.year == NO_DATE.year:
        return np.nan
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _is_day_first(rows: Rows, name: str, column: Categories) -> bool:
    """One date with a day above 12 settles it for all."""
    ambiguous = None
    for text in column.names:
        parts = DAY_AND_MONTH.search(text)
        if parts is None or int(parts[1]) == int(parts[2]):
            continue
        if max(int(parts[1]), int(parts[2])) > 12:
            return int(parts[1]) > 12
        ambiguous = ambiguous or text
    if ambiguous:
        raise UserError(
            f"Column {name!r} has {rows.cell(name, column.first_row_of(ambiguous))}, where the day or the month could "
            "come first. Add data.day_first=true or data.day_first=false"
        )
    return False
