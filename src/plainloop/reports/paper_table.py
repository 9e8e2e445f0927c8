"""comparison.tex: a booktabs table for each board, with mean ± std and the best of each column in bold."""

import re

from plainloop.reports.board_table import not_finished_text, rows_of
from plainloop.reports.columns import Columns, ScoreColumn
from plainloop.reports.digits import decimals_for, format_gap, format_mean, format_number, format_value
from plainloop.reports.leaderboard import Board, varying_keys
from plainloop.reports.text import latex_text


def paper_table(board: Board, keys: list[str], asked: Columns) -> str:
    settings = board.settings
    own_keys = varying_keys(keys, settings)
    columns = []
    for key in own_keys:
        cells = [latex_text(format_value(setting.values.get(key, "--"))) for setting in settings]
        columns.append([latex_text(key), *cells])
    count_heading = "folds" if settings[0].has_folds else "seeds"
    columns.append([count_heading, *(str(setting.statistics().n) for setting in settings)])

    score_columns = list(asked.scores)
    if board.monitor:
        scores = [setting.scores for setting in settings]
        score_columns.insert(0, ScoreColumn(board.monitor, scores, board.higher_is_better))
    decimals: dict[str, int] = {}  # by the name without its split, so that validation and test get the same
    for column in score_columns:
        digits = decimals.setdefault(column.name.rpartition("/")[2], _decimals(column))
        columns.append(_score_cells(board, column, digits))
    for difference in asked.differences:
        digits = decimals[difference.metric.rpartition("/")[2]]
        cells = [_as_numbers(format_gap(gap, digits)) for gap in difference.gaps]
        cells[settings.index(difference.baseline)] = "baseline"
        columns.append([r"$\Delta$ " + latex_text(difference.metric), *cells])
    columns.append(["not finished", *(not_finished_text(setting) for setting in settings)])

    lines = [f"% Mean and standard deviation over {count_heading}. Needs \\usepackage{{booktabs}}."]
    if asked.differences:
        lines.append("% Delta: the difference from the baseline, with its 95% confidence interval.")
    for key in keys:
        if key not in own_keys:
            lines.append("% " + latex_text(f"{key}={settings[0].values.get(key)}"))
    header, *body = rows_of(columns)
    alignment = ("l" * len(own_keys)).ljust(len(header), "r")
    lines += [r"\begin{tabular}{" + alignment + "}", r"\toprule", _row(header), r"\midrule"]
    lines += [_row(cells) for cells in body]
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def _decimals(column: ScoreColumn) -> int:
    """One digit of the deviation, or two where different means would otherwise look the same."""
    decimals = decimals_for(column.scores, noise_digits=1)
    means = [scores.mean() for scores in column.scores if len(scores) > 0]
    if len({round(mean, decimals) for mean in means}) < len(set(means)):
        return decimals_for(column.scores, noise_digits=2)
    return decimals


def _score_cells(board: Board, column: ScoreColumn, decimals: int) -> list[str]:
    """All whose mean is the best, as it is written, are bold. A setting that lacks runs never is."""
    means = {}
    for index, (setting, scores) in enumerate(zip(board.settings, column.scores)):
        if len(scores) > 0 and (setting.is_complete or not board.monitor):
            means[index] = scores.mean()

    cells = [_as_numbers(format_mean(scores, decimals)) for scores in column.scores]
    if means and column.higher_is_better is not None:
        best = max(means.values()) if column.higher_is_better else min(means.values())
        for index, mean in means.items():
            if format_number(mean, decimals) == format_number(best, decimals):
                cells[index] = r"\textbf{" + cells[index] + "}"
    return [latex_text(column.name), *cells]


def _as_numbers(text: str) -> str:
    """With proper signs: a hyphen is no minus."""
    return re.sub(r"[-+]", r"$\g<0>$", text).replace("±", r"$\pm$")


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
