"""Rank settings on the validation metric, and say which differences are real."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import special

from plainloop.reports.leaderboard import ALPHA, Board, Setting


@dataclass(frozen=True)
class Scoring:
    """Settings can be ranked against each other only if they agree on this."""

    monitor: str | None
    mode: str | None
    split: str | None


def make_boards(settings: list[Setting]) -> list[Board]:
    """The boards with a ranking come first, and among those the largest."""
    groups = defaultdict(list)
    for setting in settings:
        groups[_scoring(setting)].append(setting)
    boards = [_board(scoring, members) for scoring, members in groups.items()]
    return sorted(boards, key=lambda board: (board.monitor is None, -len(board.settings)))


def _scoring(setting: Setting) -> Scoring:
    # A run without a validation split records None, whatever its config says. One that failed early records nothing.
    recorded = [run.result["monitor"] for run in setting.runs if "monitor" in run.result]
    monitor = recorded[0] if recorded else setting.values.get("trainer.monitor")
    return Scoring(monitor, mode=setting.values.get("trainer.monitor_mode"), split=setting.values.get("(split)"))


def _board(scoring: Scoring, settings: list[Setting]) -> Board:
    monitor = scoring.monitor
    if not monitor or not monitor.startswith("val/"):
        for setting in settings:
            setting.verdict = "unranked: no validation metric"
        return Board(None, settings)

    for setting in settings:
        setting.scores = setting.scores_of(monitor)
    sign = -1 if scoring.mode == "max" else 1  # times this, a lower score is always better
    fold_count = max(_fold_count(setting) for setting in settings)
    settings.sort(key=lambda setting: (_is_incomplete(setting, fold_count), _signed_mean(setting, sign)))

    ranked = [setting for setting in settings if len(setting.scores) > 0]
    pair_count = math.comb(len(ranked), 2)
    for rank, setting in enumerate(ranked, start=1):
        setting.rank = rank
        if rank == 1:
            setting.verdict = "leader"
        elif _is_incomplete(setting, fold_count):
            setting.verdict = "incomplete"
        elif not ranked[0].has_folds:  # folds share training data, so no test holds
            _test_against_leader(setting, ranked[0], monitor, sign, pair_count)
    return Board(monitor, settings)


def _fold_count(setting: Setting) -> int:
    return len({run.fold for run in setting.runs})


def _is_incomplete(setting: Setting, fold_count: int) -> bool:
    lacks_a_run = len(setting.finished) < len(setting.runs)
    lacks_a_fold = setting.has_folds and len(setting.scores) < fold_count
    return lacks_a_run or lacks_a_fold


def _signed_mean(setting: Setting, sign: int) -> float:
    if len(setting.scores) == 0:
        return math.inf
    return sign * setting.scores.mean()


def _test_against_leader(setting: Setting, leader: Setting, monitor: str, sign: int, pair_count: int) -> None:
    """Set the setting's verdict and p-value, by a t-test that is paired by seed."""
    gaps = sign * _paired_differences(setting, leader, monitor)  # positive where the leader is better
    if len(gaps) == 0:
        setting.verdict = "cannot be told: no shared seed"
        return
    if len(gaps) == 1:
        setting.verdict = "cannot be told: one shared seed"
        return

    t = abs(gaps.mean()) / _gap_deviation(gaps, leader, monitor) * len(gaps) ** 0.5
    one_tail = float(special.stdtr(len(gaps) - 1, -t))
    # The leader was picked after the fact, so Bonferroni's correction counts every pair of settings.
    setting.p_value = min(1.0, pair_count * 2 * one_tail)
    if setting.p_value >= ALPHA:
        setting.verdict = "within noise"
    elif gaps.mean() > 0:
        setting.verdict = "worse than the leader"
    else:
        setting.verdict = "better on shared seeds"


def _paired_differences(setting: Setting, leader: Setting, monitor: str) -> np.ndarray:
    """The setting's score minus the leader's, for each seed that both have."""
    scores_by_seed = {run.seed: run.score(monitor) for run in setting.finished}
    differences = []
    for leader_run in leader.finished:
        score = scores_by_seed.get(leader_run.seed)
        leader_score = leader_run.score(monitor)
        if score is not None and leader_score is not None:
            differences.append(score - leader_score)
    return np.array(differences)


def _gap_deviation(gaps: np.ndarray, leader: Setting, monitor: str) -> float:
    if gaps.max() - gaps.min() > 1e-12:
        return gaps.std(ddof=1)
    # Accuracy moves in whole samples, so a few seeds can give the same gap by chance. That is not zero noise.
    val_samples = leader.finished[0].result.get("samples", {}).get("val")
    if "accuracy" in monitor and val_samples:
        return 1 / val_samples
    return 1e-12
