"""Guess what a column of text holds: numbers, categories, or something to leave out."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa

from plainloop.data.table.numbers import is_number_by_mark, sample_of

# Only the first two become inputs. The others are reasons to leave a column out.
Kind = Literal[
    "number", "category", "empty", "identifier", "date", "free text", "ignored", "group", "not in the earlier run"
]
INPUT_KINDS = ("number", "category")

MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d{1,4}\b"  # 2024-01-31 or 31/1/24
    rf"|(\w+,? )?(\d\d?[-. ]+{MONTH}|{MONTH}\.? \d\d?)\W+\d{{2,4}}",  # Wed, 31 Jan 2024 or January 31 2024
    re.IGNORECASE,
)
ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid)$|(^|_)id[\W_])"  # id, patient_id, id_patient or SK_ID_CURR
    r"|(?i:^(index|rowid|unnamed.*|__index_level_\d__)$)"  # what pandas and databases call a row's number
    r"|[a-z]I[dD]$"  # patientId, but not acid
)
NUMBER_WITH_UNIT = re.compile(r"-?[\d.,]+ ?\D{1,6}")
FEW_VALUES = 20  # up to this many distinct values look like categories
PATTERN_CELLS = 200  # Python's regular expressions are slow, so they see only this much of the sample


def guess_kind(name: str, cells: pa.StringArray, is_target: bool, is_plain: bool) -> Kind:
    is_named_as_id = ID_NAME.search(name) and not is_target
    if is_plain and not is_named_as_id:
        return "number"
    sample = sample_of(cells)
    values = sample.to_pylist()
    if not values:
        return "empty"
    distinct = len(set(values))
    all_differ = distinct == len(values)

    if is_named_as_id:
        if distinct > FEW_VALUES or all_differ:
            return "identifier"
        return "category"
    if _nearly_all([DATE.match(value) is not None for value in values[:PATTERN_CELLS]]):
        return "date"
    if _is_meant_as_numbers(sample, values):
        return "number"
    mostly_distinct = distinct > max(FEW_VALUES, len(values) / 2)
    if mostly_distinct or (all_differ and distinct > 4):
        share_with_spaces = np.mean([" " in value for value in values])
        return "free text" if share_with_spaces > 0.5 else "identifier"
    return "category"


def is_row_number(values: np.ndarray) -> bool:
    """Whether these are consecutive whole numbers, each used once. A short run of years is not meant."""
    count = len(values)
    lowest = values.min()
    consecutive = values.max() - lowest + 1 == count and len(np.unique(values)) == count
    return consecutive and (lowest in (0, 1) or count > 200)


def _is_meant_as_numbers(sample: pa.StringArray, values: list[str]) -> bool:
    """Typos and units count too. Parsing then names the cell, where a guess of "category" would hide it."""
    is_number = is_number_by_mark(sample)
    numeric = is_number["."] | is_number[","]
    if _nearly_all(numeric):
        return True
    distinct = set(values)
    words = {value for value, is_numeric in zip(values, numeric) if not is_numeric}
    numbers = distinct - words
    if len(words) < min(10, len(numbers)):
        return True
    has_unit = [NUMBER_WITH_UNIT.fullmatch(value) is not None for value in values[:PATTERN_CELLS]]
    return len(distinct) > FEW_VALUES and _nearly_all(has_unit)


def _nearly_all(flags: np.ndarray | list[bool]) -> bool:
    return bool(np.mean(flags) > 0.9)
