"""What is said about a board, in whatever format: a table for people, and a record per setting for programs."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from plainloop.reports.leaderboard import Board, Setting

NOT_FINISHED = ("failed", "diverged", "unfinished", "pruned")


@dataclass
class Table:
    title: str
    rows: list[list[str]]  # the first is the header
    remarks: list[str]


def make_table(board: Board, keys: list[str]) -> Table:
    if board.monitor:
        title = f"Ranked on {board.monitor}"
    else:
        title = "Not ranked: these runs have no validation metric"
    header = ["rank", *keys, "n", "mean", "std", "95% interval", "not finished", "verdict"]
    body = [_row(setting, keys) for setting in board.settings]
    return Table(title, _without_empty_columns(header, body), _remarks(board))


def make_record(board: Board, setting: Setting, keys: list[str]) -> dict[str, Any]:
    """A row of comparison.csv."""
    record: dict[str, Any] = {"rank": setting.rank}
    for key in keys:
        value = setting.values.get(key)
        record[key] = str(value) if isinstance(value, list) else value
    record["metric"] = board.monitor
    record.update(asdict(setting.statistics()))
    record.update(_not_finished_counts(setting))
    record["p_corrected"] = setting.p_value
    record["verdict"] = setting.verdict
    test_scores = _test_scores(board, setting)
    record["test"] = test_scores.mean() if len(test_scores) > 0 else None
    return record


def _not_finished_counts(setting: Setting) -> dict[str, int]:
    counts = Counter(run.outcome for run in setting.runs)
    return {outcome: counts[outcome] for outcome in NOT_FINISHED}


def _test_scores(board: Board, setting: Setting) -> np.ndarray:
    """Empty for all but the leader, so that nobody picks a setting by its test score."""
    if not board.monitor or setting.rank != 1:
        return np.empty(0)
    return setting.scores_of(_test_metric(board.monitor))


def _test_metric(monitor: str) -> str:
    return monitor.replace("val/", "test/")


def _row(setting: Setting, keys: list[str]) -> list[str]:
    rank = "-" if setting.rank is None else str(setting.rank)
    values = [_format_value(setting.values.get(key, "")) for key in keys]
    statistics = setting.statistics()
    mean = _format_score(statistics.mean)
    std = _format_score(statistics.std)
    interval = ""
    if statistics.ci95_low is not None:
        interval = f"{_format_score(statistics.ci95_low)} to {_format_score(statistics.ci95_high)}"
    counts = _not_finished_counts(setting)
    not_finished = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count > 0)
    verdict = setting.verdict
    if setting.p_value is not None:
        verdict += f" (p = {setting.p_value:.2g})"
    return [rank, *values, str(statistics.n), mean, std, interval, not_finished, verdict]


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)


def _format_score(score: float | None) -> str:
    if score is None:
        return ""
    if abs(score) >= 100:
        return f"{score:.5g}"
    if 0 < abs(score) < 0.01:
        return f"{score:.2g}"
    return f"{score:.4f}"


def _without_empty_columns(header: list[str], body: list[list[str]]) -> list[list[str]]:
    used_columns = [column for column in range(len(header)) if any(row[column] for row in body)]
    rows = []
    for row in [header, *body]:
        rows.append([row[column] for column in used_columns])
    return rows


def _remarks(board: Board) -> list[str]:
    leader = board.settings[0]
    if not board.monitor or leader.rank is None:
        return []

    remarks = []
    if leader.has_folds:
        remarks.append("n counts folds, with seeds averaged in each. Folds share training data, so no verdict holds.")
    elif max(len(setting.scores) for setting in board.settings) == 1:
        remarks.append("With one seed, whether a difference is real cannot be told. Add seed=0,1,2.")
    else:
        remarks.append("n counts seeds. The interval is seed noise on this split; it says nothing of other splits.")
        if len(board.settings) > 1:
            remarks.append("Verdicts: t-tests paired by seed, corrected for all pairs of settings.")

    test_scores = _test_scores(board, leader)
    if len(test_scores) > 0:
        remark = f"The leader's {_test_metric(board.monitor)}: {_format_score(test_scores.mean())}"
        if len(test_scores) > 1:
            remark += f" (std {_format_score(test_scores.std(ddof=1))}, n = {len(test_scores)})"
        remarks.append(remark)
    return remarks
