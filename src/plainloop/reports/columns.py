"""What a user can ask to see beside the ranking: test scores, further metrics, and differences from a baseline."""

from dataclasses import dataclass, field

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import OverrideParseException

from plainloop.base.errors import UserError, listed, suggest
from plainloop.reports.gaps import Gap
from plainloop.reports.leaderboard import COSTS, Board, Setting, varying_keys
from plainloop.reports.ranking import noise_of


@dataclass
class Request:
    all_tests: bool = False
    columns: list[str] = field(default_factory=list)
    baseline: dict[str, str] = field(default_factory=dict)  # each key's value, as it was typed


@dataclass
class ScoreColumn:
    name: str
    scores: list[np.ndarray]  # for each setting of the board, a value per seed or fold
    higher_is_better: bool | None  # None if neither is


@dataclass
class DifferenceColumn:
    metric: str
    gaps: list[Gap | None]  # for each setting of the board
    baseline: Setting

    @property
    def name(self) -> str:
        return f"{self.metric} vs baseline"


@dataclass
class Columns:
    scores: list[ScoreColumn]
    differences: list[DifferenceColumn]


def test_metric_of(monitor: str) -> str:
    return monitor.replace("val/", "test/", 1)


def check_request(request: Request, boards: list[Board], keys: list[str]) -> None:
    settings = [setting for board in boards for setting in board.settings]
    metrics = {name for setting in settings for run in setting.runs for name in run.result["metrics"]}
    known = [*sorted(metrics), *COSTS]
    for name in request.columns:
        if name not in known:
            raise UserError(f"These runs have no {name} to show as a column. {suggest(name, known)}")
    if request.all_tests and not any(name.startswith("test/") for name in metrics):
        raise UserError("These runs have no test scores. Drop test=all.")

    known_keys = {key for setting in settings for key in setting.values}
    for key in request.baseline:
        if key not in known_keys:
            raise UserError(f"baseline: these runs have no key {key}. {suggest(key, keys or sorted(known_keys))}")
    if request.baseline and not any(_baseline_of(board, request, keys) for board in boards):
        choices = []
        for key in request.baseline:
            values = dict.fromkeys(str(setting.values[key]) for setting in settings if key in setting.values)
            choices.append(f"{key} is {listed(list(values))}")
        raise UserError(f"baseline: no setting has these values. In these runs, {'; '.join(choices)}.")


def columns_of(board: Board, request: Request, keys: list[str]) -> Columns:
    compared = []  # the metrics that are compared with the baseline
    if board.monitor:
        compared.append(board.monitor)
    if request.all_tests:
        compared.append(_main_test_metric(board))

    scores = []
    for name in dict.fromkeys([*compared, *request.columns]):
        if name != board.monitor:
            values = [setting.scores_of(name) for setting in board.settings]
            scores.append(ScoreColumn(name, values, _higher_is_better(name, board)))

    baseline = _baseline_of(board, request, keys)
    if baseline is None:
        return Columns(scores, differences=[])
    differences = []
    for name in compared:
        gaps = [_difference(setting, baseline, name) for setting in board.settings]
        differences.append(DifferenceColumn(name, gaps, baseline))
    return Columns(scores, differences)


def _main_test_metric(board: Board) -> str:
    """Runs without validation show their task's first metric, such as accuracy."""
    if board.monitor:
        return test_metric_of(board.monitor)
    names = [name for setting in board.settings for run in setting.finished for name in run.result["metrics"]]
    return next((name for name in names if name.startswith("test/") and name != "test/loss"), "test/loss")


def _higher_is_better(name: str, board: Board) -> bool | None:
    if name in COSTS:
        return None
    if board.monitor and name == test_metric_of(board.monitor):
        return board.higher_is_better
    from plainloop.metrics import MODES  # only now, because it imports torch

    mode = MODES.get(name.partition("/")[2])
    return None if mode is None else mode == "max"


def _baseline_of(board: Board, request: Request, keys: list[str]) -> Setting | None:
    if not request.baseline:
        return None
    matches = []
    for setting in board.settings:
        if all(_has_value(setting, key, typed) for key, typed in request.baseline.items()):
            matches.append(setting)
    if len(matches) > 1:
        undecided = varying_keys(keys, matches)
        example = f"{undecided[0]}={matches[0].values.get(undecided[0])}"
        raise UserError(f"baseline fits {len(matches)} settings. Add {listed(undecided)} to it, as in {example}")
    return matches[0] if matches else None


def _has_value(setting: Setting, key: str, typed: str) -> bool:
    """1e-3 is 0.001, and a file may be named by the end of its path."""
    if key not in setting.values:
        return False
    value = setting.values[key]
    if isinstance(value, str):
        return value == typed or typed.replace("\\", "/").endswith(f"/{value}") or value.endswith(f"/{typed}")
    try:
        return OverridesParser.create().parse_overrides([f"value={typed}"])[0].value() == value
    except OverrideParseException:
        return False


def _difference(setting: Setting, baseline: Setting, metric: str) -> Gap | None:
    scores = setting.scores_of(metric)
    baseline_scores = baseline.scores_of(metric)
    if setting is baseline or len(scores) == 0 or len(baseline_scores) == 0:
        return None
    if setting.has_folds and setting.folds_of(metric) != baseline.folds_of(metric):
        return None
    gap = Gap(scores.mean() - baseline_scores.mean())
    noise = noise_of([setting, baseline], metric)
    if noise is not None and len(scores) > 1 and len(baseline_scores) > 1:
        gap.margin = noise.pair_margin(0, 1)
    return gap
