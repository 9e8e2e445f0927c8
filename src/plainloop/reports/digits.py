"""Write numbers with as many digits as their noise supports."""

import math

import numpy as np

from plainloop.reports.gaps import Gap

MAX_DECIMALS = 12


def decimals_for(scores_by_setting: list[np.ndarray], noise_digits: int = 2) -> int:
    """For a column: so many digits of the median deviation, or without one, four digits of the median score."""
    scored = [scores for scores in scores_by_setting if len(scores) > 0]
    if all(np.array_equal(scores, scores.round()) and scores.min() > 1 for scores in scored):  # counts
        return 0
    deviations = [scores.std(ddof=1) for scores in scored if not np.allclose(scores, scores[0], rtol=1e-9, atol=0)]
    if deviations:
        return _decimals_to_show(float(np.median(deviations)), noise_digits)
    return _decimals_to_show(float(np.median([abs(scores.mean()) for scores in scored])), digits=4)


def _decimals_to_show(size: float, digits: int) -> int:
    first_digit = math.floor(math.log10(size)) if size > 0 else 0
    return min(max(0, digits - 1 - first_digit), MAX_DECIMALS)


def format_number(number: float | None, decimals: int, sign: str = "") -> str:
    if number is None:
        return ""
    if abs(number) >= 1e12:  # of a setting that blew up
        return f"{number:{sign}.2e}"
    return f"{number:{sign},.{decimals}f}"


def format_mean(scores: np.ndarray, decimals: int) -> str:
    """With the deviation, unless the scores are all the same, as parameter counts are."""
    if len(scores) == 0:
        return ""
    mean = format_number(scores.mean(), decimals)
    if scores.min() == scores.max():
        return mean
    return f"{mean} ± {format_number(scores.std(ddof=1), decimals)}"


def format_gap(gap: Gap | None, decimals: int) -> str:
    if gap is None:
        return ""
    value = format_number(gap.value, decimals, sign="+")
    if gap.margin is None:
        return value
    return f"{value} ({format_number(gap.low, decimals, sign='+')} to {format_number(gap.high, decimals, sign='+')})"


def format_value(value: object) -> str:
    """A key's value."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)
