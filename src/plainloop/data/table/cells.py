"""What a column of text holds: numbers in any common spelling, categories, or something to leave out."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError
from plainloop.data.source import plain

MISSING = ["na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>"]
NO_NUMBER = [*MISSING, "none", "-", "--", "–", "—", "."]  # these can be a category, but not a number
DECORATION = "[$€£¥%'’ \xa0\u202f]"
NUMBER = {  # by decimal mark
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$",
}
MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}\b|(\w+,? )?(\d\d?[-. ]+{MONTH}|{MONTH}\.? \d\d?)\W+\d{{2,4}}", re.I
)
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^(index|rowid|unnamed.*|__index_level_\d__)$)|[a-z]I[dD]$")
SAMPLE_CELLS = 4000


def _without(cells: Any, blanks: list[str]) -> Any:
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(blanks)), None, cells)


def _bare(cells: Any) -> Any:
    return pc.replace_substring(pc.replace_substring_regex(cells, DECORATION, ""), "−", "-")


def sample_of(cells: Any) -> Any:
    """Evenly spaced cells that hold something."""
    cells = cells.drop_null()
    return _without(cells.take(np.arange(0, len(cells), len(cells) // SAMPLE_CELLS + 1)), NO_NUMBER).drop_null()


def _fits(sample: Any) -> dict[str, np.ndarray]:
    bare = _bare(sample)
    return {mark: np.array(pc.match_substring_regex(bare, pattern), bool) for mark, pattern in NUMBER.items()}


@dataclass
class Marks:
    """A column's decimal mark: the user's choice, else the one it has shown, else the one that the others share."""

    chosen: str
    seen: dict[str, str | None] = field(default_factory=dict)

    def of(self, name: str) -> str | None:
        shared = set(self.seen.values()) - {None}
        return (
            {"point": ".", "comma": ","}.get(self.chosen)
            or self.seen[name]
            or (shared.pop() if len(shared) == 1 else None)
        )


def decimal_mark(cells: Any) -> str | None:
    """The mark that most of these cells need. 1,234 and 1.234 can be read either way, so they say nothing."""
    fits = _fits(sample_of(cells))
    points, commas = (fits["."] & ~fits[","]).sum(), (fits[","] & ~fits["."]).sum()
    return None if points == commas == 0 else "." if points >= commas else ","


def kind_of(name: str, cells: Any) -> str:
    """`number`, `category`, or the reason to leave the column out."""
    sample = sample_of(cells)
    values, fits = np.array(sample.to_pylist(), object), _fits(sample)
    numeric = fits["."] | fits[","]
    distinct, strays = len(set(values)), len(set(values[~numeric]))
    if not distinct:
        return "empty"
    if ID_NAME.search(name):
        return "identifier" if distinct > 20 or distinct == len(values) else "category"
    if np.mean([bool(DATE.match(value)) for value in values[:200]]) > 0.9:
        return "date"
    with_unit = distinct > 20 and np.mean([bool(re.fullmatch(r"-?[\d.,]+ ?\D{1,6}", v)) for v in values[:200]]) > 0.9
    if numeric.mean() > 0.9 or strays < min(10, distinct - strays) or with_unit:  # strays then raise in `numbers`
        return "number"
    if distinct > max(20, len(values) / 2) or distinct == len(values) > 4:
        return "free text" if np.mean([" " in value for value in values]) > 0.5 else "identifier"
    return "category"


def numbers(name: str, cells: Any, mark: str | None, semicolons: bool, first_row: int) -> np.ndarray:
    """Floats, with NaN for empty cells."""
    cells = _without(cells, NO_NUMBER)

    def refuse(bad: Any, why: str) -> None:
        if (row := pc.index(bad, True).as_py()) >= 0:
            raise UserError(f"Column {name!r} has {cells[row].as_py()!r} in data row {row + first_row}, {why}")

    if not mark:
        unclear = pc.match_substring_regex(cells, r"^\D?\d+[.,]\d{3}\D?$" if semicolons else r"^\D?\d+,\d{3}\D?$")
        refuse(unclear, "where the mark could be for decimals or thousands. Add data.decimal=comma or point.")
    values = None
    if mark != ",":
        with suppress(pa.ArrowInvalid):  # most columns need nothing more
            values = np.array(cells.cast(pa.float64()))
    if values is None:
        bare = _bare(cells)
        mend = f"Mend the cell, or add data.categories=['{name}'] or data.ignore=['{name}']."
        refuse(pc.invert(pc.match_substring_regex(bare, NUMBER[mark or "."])), f"which is not a number. {mend}")
        bare = pc.replace_substring(pc.replace_substring(bare, "." if mark == "," else ",", ""), ",", ".")
        values = np.array(bare.cast(pa.float64())) / np.where(pc.ends_with(cells, "%").fill_null(False), 100, 1)
    refuse(pa.array(np.abs(values) > 3e38), "which is too large. Empty the cell.")
    return values


def categories(cells: Any) -> tuple[np.ndarray, list[str]]:
    """A code per cell, and each code's commonest spelling. Empty cells are the category ''."""
    encoded = _without(cells, MISSING).fill_null("").dictionary_encode()
    indices, spellings = np.array(encoded.indices), encoded.dictionary.to_pylist()
    names: dict[str, str] = {}
    for spelling, _ in Counter(dict(zip(spellings, np.bincount(indices)))).most_common():
        names.setdefault(category_key(spelling), spelling)
    codes = {key: code for code, key in enumerate(sorted(names))}
    return np.array([codes[category_key(s)] for s in spellings], int)[indices], [names[key] for key in codes]


def category_key(text: str) -> str:
    """Male, MALE and male. are one category, as are 3 and 3.0. Single letters keep their case."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", plain(text).removesuffix(".")) if len(text) > 1 else text
