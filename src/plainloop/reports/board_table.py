"""What is said about a board: a table for people, and a record per setting for programs."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from plainloop.reports.columns import Columns, test_metric_of
from plainloop.reports.digits import decimals_for, format_gap, format_mean, format_number, format_value
from plainloop.reports.gaps import MAX_SEEDS, Gap
from plainloop.reports.leaderboard import Board, Setting

NOT_FINISHED = ("failed", "diverged", "unfinished", "pruned")


@dataclass
class Table:
    title: str
    rows: list[list[str]]  # the first is the header
    remarks: list[str]


def make_table(board: Board, keys: list[str], asked: Columns) -> Table:
    settings = board.settings
    statistics = [setting.statistics() for setting in settings]
    decimals = decimals_for([setting.scores for setting in settings])

    columns = [["rank", *("-" if setting.rank is None else str(setting.rank) for setting in settings)]]
    for key in keys:
        columns.append([key, *(format_value(setting.values.get(key, "")) for setting in settings)])
    columns.append(["n", *(str(each.n) for each in statistics)])
    columns.append(["mean", *(format_number(each.mean, decimals) for each in statistics)])
    columns.append(["std", *(format_number(each.std, decimals) for each in statistics)])
    columns.append(["vs leader", *(format_gap(setting.gap, decimals) for setting in settings)])
    columns.append(["not finished", *(not_finished_text(setting) for setting in settings)])
    columns.append(["verdict", *(_verdict_text(setting) for setting in settings)])
    for column in asked.scores:
        own_decimals = decimals_for(column.scores)
        columns.append([column.name, *(format_mean(scores, own_decimals) for scores in column.scores)])
    for difference in asked.differences:
        cells = [format_gap(gap, decimals) for gap in difference.gaps]
        cells[settings.index(difference.baseline)] = "baseline"
        columns.append([difference.name, *cells])

    title = f"Ranked on {board.monitor}" if board.monitor else "Not ranked: these runs have no validation metric"
    return Table(title, rows_of(columns), _remarks(board, asked, decimals))


def rows_of(columns: list[list[str]]) -> list[list[str]]:
    """Each column starts with its heading. One that has nothing else is left out."""
    used = [column for column in columns if any(column[1:])]
    return [list(row) for row in zip(*used)]


def make_records(board: Board, keys: list[str], asked: Columns) -> list[dict[str, Any]]:
    """The rows of comparison.csv."""
    records = []
    for index, setting in enumerate(board.settings):
        results = _results(board, setting, asked)
        for column in asked.scores:
            results[column.name] = _mean(column.scores[index])
            results[f"{column.name} std"] = _std(column.scores[index])
        for difference in asked.differences:
            gap = Gap(0.0) if setting is difference.baseline else difference.gaps[index]
            results[difference.name] = gap.value if gap else None
            results[f"{difference.name} low"] = gap.low if gap else None
            results[f"{difference.name} high"] = gap.high if gap else None

        record: dict[str, Any] = {"rank": setting.rank}
        for key in keys:
            value = setting.values.get(key)
            name = f"config.{key}" if key in results or key == "rank" else key  # a user's own key may be called n
            record[name] = str(value) if isinstance(value, list) else value
        records.append(record | results)
    return records


def _results(board: Board, setting: Setting, asked: Columns) -> dict[str, Any]:
    results: dict[str, Any] = {"metric": board.monitor}
    results.update(asdict(setting.statistics()))
    results.update(_not_finished_counts(setting))
    results["gap"] = setting.gap.value if setting.gap else None
    results["gap_low"] = setting.gap.low if setting.gap else None
    results["gap_high"] = setting.gap.high if setting.gap else None
    results["verdict"] = setting.verdict
    results["beaten_by"] = setting.beaten_by
    results["seeds_to_settle"] = setting.seeds_to_settle
    results["test"] = None
    if board.monitor and (setting.rank == 1 or _shows_all_tests(board.monitor, asked)):
        results["test"] = _mean(setting.scores_of(test_metric_of(board.monitor)))
    return results


def _shows_all_tests(monitor: str, asked: Columns) -> bool:
    """Unless they are asked for, only the leader's is shown, so that nobody picks a setting by its test score."""
    return any(column.name == test_metric_of(monitor) for column in asked.scores)


def _mean(scores: np.ndarray) -> float | None:
    return float(scores.mean()) if len(scores) > 0 else None


def _std(scores: np.ndarray) -> float | None:
    return float(scores.std(ddof=1)) if len(scores) > 1 else None


def _not_finished_counts(setting: Setting) -> dict[str, int]:
    counts = Counter(run.outcome for run in setting.runs)
    return {outcome: counts[outcome] for outcome in NOT_FINISHED}


def not_finished_text(setting: Setting) -> str:
    counts = _not_finished_counts(setting)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count > 0)


def _verdict_text(setting: Setting) -> str:
    if setting.beaten_by not in (None, 1):
        return f"worse than rank {setting.beaten_by}"
    if setting.verdict != "could be best" or setting.has_folds:
        return setting.verdict
    if setting.seeds_to_settle is None:
        return f"could be best; too close for {MAX_SEEDS} seeds"
    return f"could be best; about {setting.seeds_to_settle} seeds would tell"


def _remarks(board: Board, asked: Columns, decimals: int) -> list[str]:
    leader = board.settings[0]
    if not board.monitor or leader.rank is None:
        return []

    counts = [len(setting.scores) for setting in board.settings if setting.rank is not None]
    remarks = []
    if leader.has_folds:
        remarks.append("n counts folds, with seeds averaged in each. Intervals allow for their shared training data.")
    elif max(counts) == 1:
        remarks.append("With one seed, whether a difference is real cannot be told. Add seed=0,1,2.")
    else:
        remarks.append("n counts seeds. Intervals are seed noise on this split; they say nothing of other splits.")
        if min(counts) == 1:
            remarks.append("A setting with one seed is taken to be as noisy as the noisiest.")
    if len(counts) > 1 and max(counts) > 1:
        remarks.append('The truly best setting is called "worse" in at most 5% of sweeps.')
    if asked.differences:
        remarks.append("A difference from the baseline has a 95% interval, which holds for its row alone.")

    test_metric = test_metric_of(board.monitor)
    test_scores = leader.scores_of(test_metric)
    if len(test_scores) > 0 and not _shows_all_tests(board.monitor, asked):
        remarks.append(f"The leader's {test_metric}: {format_mean(test_scores, decimals)}")
    return remarks
