"""Rank settings on the validation metric, and say which could still be the best."""

import math
from collections import defaultdict
from dataclasses import dataclass

from plainloop.reports.gaps import FoldNoise, Gap, Noise, SeedNoise, beaten_by
from plainloop.reports.leaderboard import Board, Run, Setting


@dataclass(frozen=True)
class Scoring:
    """Settings can be ranked against each other only if they agree on this."""

    monitor: str | None
    mode: str | None
    split: str | None


def make_boards(settings: list[Setting]) -> list[Board]:
    """The boards with results and a ranking come first, and among those the largest."""
    groups = defaultdict(list)
    for setting in settings:
        groups[_scoring(setting)].append(setting)
    boards = [_board(scoring, members) for scoring, members in groups.items()]
    return sorted(boards, key=lambda board: (not board.has_results, board.monitor is None, -len(board.settings)))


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

    board = Board(monitor, settings, higher_is_better=scoring.mode == "max")
    all_folds = {run.fold for setting in settings for run in setting.runs}
    for setting in settings:
        setting.scores = setting.scores_of(monitor)
        lacks_a_run = len(setting.finished) < len(setting.runs)
        lacks_a_fold = setting.has_folds and len(setting.scores) < len(all_folds)
        setting.is_complete = len(setting.scores) > 0 and not lacks_a_run and not lacks_a_fold
    settings.sort(key=lambda setting: (not setting.is_complete, -_merit(setting, board)))

    ranked = [setting for setting in settings if len(setting.scores) > 0]
    for rank, setting in enumerate(ranked, start=1):
        setting.rank = rank
        if not setting.is_complete:
            setting.verdict = "incomplete"
    complete = [setting for setting in ranked if setting.is_complete]
    if complete:
        _judge(complete, board, monitor)
    return board


def _merit(setting: Setting, board: Board) -> float:
    """The mean, with the sign that makes a higher one better."""
    if len(setting.scores) == 0:
        return -math.inf
    mean = setting.scores.mean()
    return mean if board.higher_is_better else -mean


def _judge(settings: list[Setting], board: Board, monitor: str) -> None:
    """Give each setting its gap to the leader, which comes first, and its verdict."""
    leader = settings[0]
    leader.verdict = "leader"
    noise = noise_of(settings, monitor, board.higher_is_better)
    for index, setting in enumerate(settings[1:], start=1):
        setting.gap = Gap(setting.scores.mean() - leader.scores.mean())
        if noise is None:
            setting.verdict = "cannot be told: one fold" if setting.has_folds else "cannot be told: one seed"
            continue
        setting.gap.margin = noise.margins(index)[0]
        winner = beaten_by(index, noise)
        if winner is not None:
            setting.verdict = "worse"
            setting.beaten_by = settings[winner].rank
            continue
        setting.verdict = "could be best"
        if isinstance(noise, SeedNoise):
            setting.seeds_to_settle = noise.seeds_to_show(index, rival=0, lead=abs(setting.gap.value))


def noise_of(settings: list[Setting], metric: str, higher_is_better: bool = True) -> Noise | None:
    """None if no setting has a second score."""
    sign = 1 if higher_is_better else -1
    scores = [sign * setting.scores_of(metric) for setting in settings]
    if max(len(each) for each in scores) < 2:
        return None
    runs = [run for setting in settings for run in setting.finished]
    split, _, _ = metric.partition("/")
    least_deviation = _score_step(runs, metric, split) / 2
    if not settings[0].has_folds:
        return SeedNoise(scores, least_deviation)
    overlap = max(run.result["samples"][split] / run.result["samples"]["train"] for run in runs)
    return FoldNoise(scores, overlap, least_deviation)


def _score_step(runs: list[Run], metric: str, split: str) -> float:
    """A score such as accuracy moves in whole samples, so seeds can agree by chance. That is not zero noise."""
    step = 0.0
    for run in runs:
        score = run.score(metric)
        samples = run.result.get("samples", {}).get(split)
        if not samples or score is None or not math.isclose(score * samples, round(score * samples), abs_tol=1e-6):
            return 0.0
        step = max(step, 1 / samples)
    return step
