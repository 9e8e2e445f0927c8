"""Parse a column of text as numbers, in any common spelling."""

import re
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# These are Arrow's own types, since converting them for each call would take most of a wide table's time.
NULL = pa.scalar(None, pa.string())
TO_FLOAT = pc.CastOptions(pa.float64())
MISSING = {"na", "n/a", "n.a.", "nan", "null", "?", "#n/a", "<na>"}
MISSING_NUMBER = pa.array([*MISSING, "none", "-", "--", "–", "—", "."])  # the last six can be a category

SPACE = "[ \xa0\u202f]"
UNIT = "[$€£¥%]"
GROUP_MARK = "['’ \xa0\u202f]"  # only between groups of three digits: 1'200 is a number, and 5'11 is not
GROUPED = rf"^[+-]?\d{{1,3}}({GROUP_MARK}\d{{3}})+([.,]\d*)?$"
NUMBER = {  # by decimal mark; the other mark may separate thousands
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+)?$",
}
WITH_POINT = re.compile(NUMBER["."])
WITH_COMMA = re.compile(NUMBER[","])
MARKS = {"point": ".", "comma": ","}
MAX_NUMBER = 3e38  # about the largest float32
SAMPLE_CELLS = 4000


class BadCell(Exception):
    """Whoever catches it knows the column and the row's name, and tells the user."""

    def __init__(self, index: int, reason: str) -> None:
        self.index = index
        self.reason = reason


@dataclass
class DecimalMarks:
    """A column's decimal mark: the user's choice, else the one it shows, else the other columns', else training's."""

    setting: str  # data.decimal
    trained: dict[str, str] = field(default_factory=dict)  # these three are by column
    seen: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)  # so that each chunk of a file is read as the first was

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

    def shared(self) -> str | None:
        """The mark of all columns that have shown one, if they agree."""
        marks = set(self.seen.values())
        return marks.pop() if len(marks) == 1 else None

    def of(self, name: str, shared: str | None, trust_training: bool) -> str | None:
        mark = MARKS.get(self.setting) or self.used.get(name) or self.seen.get(name) or shared
        if mark is None and trust_training:
            mark = self.trained.get(name)
        if mark:
            self.used[name] = mark
        return mark


def sample_of(cells: pa.StringArray) -> pa.StringArray:
    """Evenly spaced cells that hold something."""
    cells = cells.drop_null()
    step = len(cells) // SAMPLE_CELLS + 1
    return _without_missing(cells[::step]).drop_null()


def plain_numbers(cells: pa.StringArray) -> np.ndarray | None:
    """Floats, with NaN for empty cells, if the cells are as a program writes them. Most columns of numbers are."""
    values = _cast_to_floats(cells)
    if values is None:
        values = _cast_to_floats(_without_missing(cells))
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


def parse_numbers(cells: pa.StringArray, mark: str | None, point_is_doubtful: bool, mend: str) -> np.ndarray:
    """Floats, with NaN for empty cells. `mend` is the advice for a cell that holds text."""
    cells = _without_missing(cells)
    if mark is None:
        either_mark = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$" if point_is_doubtful else r"^[+-]?[1-9]\d{0,2},\d{3}$"
        _refuse_any(
            pc.match_substring_regex(_undecorated(cells), either_mark),
            "where the mark could be for decimals or thousands. Add data.decimal=comma or data.decimal=point",
        )
        mark = "."

    values = _cast_to_floats(cells) if mark == "." else None
    if values is None:
        digits = _undecorated(cells)
        is_text = pc.invert(pc.match_substring_regex(digits, NUMBER[mark]))
        other_mark = "," if mark == "." else "."
        _refuse_any(
            pc.and_(is_text, pc.match_substring_regex(digits, NUMBER[other_mark])),
            f"which is not a number with the decimal mark {mark!r}. Use one mark in a column, "
            "and give data.decimal only if it holds for every file.",
        )
        _refuse_any(is_text, f"which is not a number. {mend}")
        is_percentage = pc.ends_with(cells, "%").fill_null(False)
        values = _to_floats(digits, mark) / np.where(is_percentage, 100, 1)
    _refuse_any(pa.array(np.abs(values) > MAX_NUMBER), "which is too large. Empty the cell.")
    return values


def require_one_unit(cells: pa.StringArray, values: np.ndarray) -> None:
    """5% beside 5 could be the same or a hundredth of it, and €5 beside $5 is another amount."""
    units = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{UNIT})"), "unit")
    first_unit = next(iter(units.drop_null()[:1].to_pylist()), None)
    if first_unit is None:
        return
    differs = pc.not_equal(units, first_unit).fill_null(first_unit == "%")  # a bare amount is in the same currency
    is_amount = pa.array(np.nan_to_num(values) != 0)
    _refuse_any(pc.and_(differs, is_amount), f"but other cells have {first_unit}. Write them all in one unit.")


def _refuse_any(is_bad: pa.BooleanArray, reason: str) -> None:
    index = pc.index(is_bad, True).as_py()
    if index >= 0:
        raise BadCell(index, reason)


def _without_missing(cells: pa.StringArray) -> pa.StringArray:
    is_missing = pc.is_in(pc.ascii_lower(cells), MISSING_NUMBER)
    return pc.if_else(is_missing, NULL, cells)


def _undecorated(cells: pa.StringArray) -> pa.StringArray:
    """Without a unit before or after the digits, the apostrophe that marks a spreadsheet's text, and group marks."""
    cells = pc.replace_substring(cells, "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, f"^'?([+-]?){SPACE}*[$€£¥]?{SPACE}*", r"\1", max_replacements=1)
    cells = pc.replace_substring_regex(cells, f"{SPACE}*{UNIT}$", "")
    is_grouped = pc.match_substring_regex(cells, GROUPED)
    return pc.if_else(is_grouped, pc.replace_substring_regex(cells, GROUP_MARK, ""), cells)


def _to_floats(digits: pa.StringArray, mark: str) -> np.ndarray:
    thousands_mark = "." if mark == "," else ","
    digits = pc.replace_substring(digits, thousands_mark, "")
    digits = pc.replace_substring(digits, ",", ".")
    return np.array(digits.cast(pa.float64()))
