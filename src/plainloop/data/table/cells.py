"""Parse a column of text as numbers, in any common spelling, or as categories."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError
from plainloop.data.source import plain

# These are Arrow's own types, since converting them for each call would take most of a wide table's time.
NULL = pa.scalar(None, pa.string())
TO_FLOAT = pc.CastOptions(pa.float64())
MISSING = pa.array(["na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>"])
MISSING_NUMBER = pa.array([*MISSING.to_pylist(), "none", "-", "--", "–", "—", "."])  # these can be a category
DECORATION = "[$€£¥%'’ \xa0\u202f]"
NUMBER = {  # by decimal mark; the other mark may separate thousands
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$",
}
WITH_POINT = re.compile(NUMBER["."])
WITH_COMMA = re.compile(NUMBER[","])
MAX_NUMBER = 3e38  # about the largest float32
SAMPLE_CELLS = 4000


@dataclass
class Categories:
    codes: np.ndarray  # for each cell, an index into `names`
    names: list[str]  # each category's commonest spelling; empty cells are the category ""


@dataclass
class DecimalMarks:
    """A column's decimal mark: the user's choice, else the one it has shown, else the one that the others share."""

    setting: str  # data.decimal
    seen: dict[str, str] = field(default_factory=dict)  # by column; kept from one chunk of a file to the next

    def observe(self, name: str, cells: pa.StringArray) -> None:
        """Note the mark that most of these cells need. 1,234 and 1.234 can be read either way, so they say nothing."""
        is_number = is_number_by_mark(sample_of(cells))
        need_point = (is_number["."] & ~is_number[","]).sum()
        need_comma = (is_number[","] & ~is_number["."]).sum()
        if need_comma > need_point:
            self.seen[name] = ","
        elif need_point > 0:
            self.seen[name] = "."

    def observe_plain(self, name: str, cells: pa.StringArray) -> None:
        """The same for `plain_numbers`, none of which can need a comma. One of the first mostly settles it."""
        for cell in cells.filter(pc.match_substring(cells, "."))[:SAMPLE_CELLS]:
            text = cell.as_py()
            if WITH_POINT.match(text) and not WITH_COMMA.match(text):
                self.seen[name] = "."
                return

    def of(self, name: str, shared: str | None) -> str | None:
        if self.setting == "point":
            return "."
        if self.setting == "comma":
            return ","
        return self.seen.get(name, shared)

    def shared(self) -> str | None:
        """The mark of all columns that have shown one, if they agree."""
        marks = set(self.seen.values())
        return marks.pop() if len(marks) == 1 else None


def sample_of(cells: pa.StringArray) -> pa.StringArray:
    """Evenly spaced cells that hold something."""
    cells = cells.drop_null()
    step = len(cells) // SAMPLE_CELLS + 1
    return _replace_with_null(cells[::step], MISSING_NUMBER).drop_null()


def plain_numbers(cells: pa.StringArray) -> np.ndarray | None:
    """Floats, with NaN for empty cells, if the cells are as a program writes them. Most columns of numbers are."""
    values = _cast_to_floats(cells)
    if values is None:
        values = _cast_to_floats(_replace_with_null(cells, MISSING_NUMBER))
    if values is None:
        return None
    largest = np.fmax.reduce(np.abs(values), initial=-1)  # fmax skips NaN
    return values if 0 <= largest <= MAX_NUMBER else None


def _cast_to_floats(cells: pa.StringArray) -> np.ndarray | None:
    try:
        return pc.cast(cells, options=TO_FLOAT).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def is_number_by_mark(cells: pa.StringArray) -> dict[str, np.ndarray]:
    """For each decimal mark, which cells can be read as numbers with it."""
    digits = _undecorated(cells)
    return {mark: np.array(pc.match_substring_regex(digits, pattern), bool) for mark, pattern in NUMBER.items()}


def parse_numbers(name: str, cells: pa.StringArray, mark: str | None, semicolons: bool, first_row: int) -> np.ndarray:
    """Floats, with NaN for empty cells."""
    cells = _replace_with_null(cells, MISSING_NUMBER)

    def refuse_any(is_bad: pa.BooleanArray, reason: str) -> None:
        row = pc.index(is_bad, True).as_py()
        if row >= 0:
            raise UserError(f"Column {name!r} has {cells[row].as_py()!r} in data row {row + first_row}, {reason}")

    if mark is None:
        reason = "where the mark could be for decimals or thousands. Add data.decimal=comma or point."
        refuse_any(_is_ambiguous(cells, semicolons), reason)
        mark = "."
    values = _cast_to_floats(cells) if mark == "." else None
    if values is None:
        digits = _undecorated(cells)
        is_text = pc.invert(pc.match_substring_regex(digits, NUMBER[mark]))
        mend = f"Mend the cell, or add data.categories=['{name}'] or data.ignore=['{name}']."
        refuse_any(is_text, f"which is not a number. {mend}")
        is_percentage = pc.ends_with(cells, "%").fill_null(False)
        values = _to_floats(digits, mark) / np.where(is_percentage, 100, 1)
    refuse_any(pa.array(np.abs(values) > MAX_NUMBER), "which is too large. Empty the cell.")
    return values


def parse_categories(cells: pa.StringArray) -> Categories:
    encoded = _replace_with_null(cells, MISSING).fill_null("").dictionary_encode()
    spellings = encoded.dictionary.to_pylist()
    spelling_of_cell = np.array(encoded.indices)
    counts = Counter(dict(zip(spellings, np.bincount(spelling_of_cell))))

    commonest_spelling: dict[str, str] = {}
    for spelling, _ in counts.most_common():
        commonest_spelling.setdefault(category_key(spelling), spelling)
    keys = sorted(commonest_spelling)
    code_of_key = {key: code for code, key in enumerate(keys)}
    code_of_spelling = np.array([code_of_key[category_key(spelling)] for spelling in spellings], int)
    return Categories(codes=code_of_spelling[spelling_of_cell], names=[commonest_spelling[key] for key in keys])


def category_key(text: str) -> str:
    """Male, MALE and male. are one category, as are 3 and 3.0. Single letters keep their case."""
    if len(text) <= 1:
        return text
    key = plain(text).removesuffix(".")
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", key)


def _replace_with_null(cells: pa.StringArray, spellings: pa.StringArray) -> pa.StringArray:
    is_missing = pc.is_in(pc.ascii_lower(cells), spellings)
    return pc.if_else(is_missing, NULL, cells)


def _undecorated(cells: pa.StringArray) -> pa.StringArray:
    cells = pc.replace_substring_regex(cells, DECORATION, "")
    return pc.replace_substring(cells, "\N{MINUS SIGN}", "-")


def _is_ambiguous(cells: pa.StringArray, semicolons: bool) -> pa.BooleanArray:
    """1,234 always is. 1.234 is too in a file with semicolons, which come from where a point separates thousands."""
    if semicolons:
        return pc.match_substring_regex(cells, r"^\D?\d+[.,]\d{3}\D?$")
    return pc.match_substring_regex(cells, r"^\D?\d+,\d{3}\D?$")


def _to_floats(digits: pa.StringArray, mark: str) -> np.ndarray:
    thousands_mark = "." if mark == "," else ","
    digits = pc.replace_substring(digits, thousands_mark, "")
    digits = pc.replace_substring(digits, ",", ".")
    return np.array(digits.cast(pa.float64()))
