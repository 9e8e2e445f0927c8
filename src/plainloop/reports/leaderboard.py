"""What a leaderboard is made of: runs, which pooling.py groups into settings, which ranking.py puts on boards."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from plainloop.base.errors import UserError
from plainloop.config.defaults import flatten
from plainloop.reports.gaps import ALPHA, Gap, t_quantile
from plainloop.runs import files
from plainloop.runs.identity import settings_of
from plainloop.runs.stored import ComparableConfigs

COSTS = ("parameters", "seconds", "epochs")  # these are in result.json, beside the metrics
SKIPPED_FOLDERS = ("wandb", ".venv", ".git")


@dataclass
class Run:
    folder: Path
    result: dict[str, Any]
    config: dict[str, Any]  # flat
    settings: dict[str, Any]  # its keys that can change the result, without the seed and the fold
    seed: int | None
    fold: int | None

    @property
    def outcome(self) -> str:
        if self.result.get("stopped_by") == "pruning":
            return "pruned"
        if self.result["status"] in ("running", "interrupted"):
            return "unfinished"
        return self.result["status"]

    def score(self, metric: str) -> float | None:
        if metric in COSTS:
            return self.result.get(metric)
        return self.result["metrics"].get(metric)


@dataclass
class Statistics:
    n: int
    mean: float | None = None
    std: float | None = None
    ci95_low: float | None = None
    ci95_high: float | None = None


@dataclass(eq=False)
class Setting:
    """The runs that differ only in their seed and fold: a row of the leaderboard."""

    values: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    rank: int | None = None
    is_complete: bool = False  # all its runs have finished, and it has every fold
    gap: Gap | None = None  # its mean minus the leader's
    verdict: str = ""
    beaten_by: int | None = None  # the rank of the first setting that shows it to be worse
    seeds_to_settle: int | None = None

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.outcome == "finished"]

    @property
    def has_folds(self) -> bool:
        return self.runs[0].fold is not None

    def scores_of(self, metric: str) -> np.ndarray:
        """A value per seed, or with folds, per fold: the mean of its seeds."""
        groups = defaultdict(list)
        for run in sorted(self.finished, key=lambda run: run.fold or 0):
            score = run.score(metric)
            if score is not None:
                group = run.fold if self.has_folds else run.seed
                groups[group].append(score)
        return np.array([sum(scores) / len(scores) for scores in groups.values()])

    def folds_of(self, metric: str) -> set[int | None]:
        return {run.fold for run in self.finished if run.score(metric) is not None}

    def statistics(self) -> Statistics:
        n = len(self.scores)
        if n == 0:
            return Statistics(n=len(self.finished))
        mean = self.scores.mean()
        if n == 1:
            return Statistics(n, mean)
        std = self.scores.std(ddof=1)
        if self.has_folds:  # folds share training data, so no interval holds
            return Statistics(n, mean, std)
        half_width = t_quantile(ALPHA / 2, n - 1) * std / n**0.5
        return Statistics(n, mean, std, ci95_low=mean - half_width, ci95_high=mean + half_width)


@dataclass
class Board:
    """Settings that were scored on the same samples by the same metric, best first."""

    monitor: str | None
    settings: list[Setting]
    higher_is_better: bool = False

    @property
    def has_results(self) -> bool:
        return any(setting.finished for setting in self.settings)


def varying_keys(keys: list[str], settings: list[Setting]) -> list[str]:
    return [key for key in keys if len({repr(setting.values.get(key)) for setting in settings}) > 1]


def find_runs(folders: Sequence[Path], config_dirs: Sequence[Path], notes: list[str]) -> list[Run]:
    """The runs in and below `folders`. One that cannot be read is left out, with a line added to `notes`."""
    for folder in folders:
        if not folder.is_dir():
            raise UserError(f"{folder} is not a folder. Give one that holds runs, such as outputs.")

    configs = ComparableConfigs(config_dirs)
    runs = []
    for folder in _run_folders(folders):
        try:
            result = files.read_result(folder)
            config = configs.read(folder)
        except UserError as error:
            notes.append(f"Left out: {error}")
            continue
        settings = settings_of(config)
        seed = settings.pop("seed", None)
        fold = settings.pop("data.fold", None)
        runs.append(Run(folder, result, flatten(config), settings, seed, fold))
    if not runs:
        raise UserError(" ".join([f"There are no runs in {folders[0]}. A run's folder has a result.json.", *notes[:1]]))
    return runs


def _run_folders(roots: Iterable[Path]) -> Iterator[Path]:
    visited = set()  # links may lead to a folder twice, or in a circle
    for root in roots:
        # os.walk goes on into the folders that are left in `subfolders`.
        for folder, subfolders, file_names in os.walk(root, followlinks=True):
            real_path = os.path.realpath(folder)
            if real_path in visited:
                subfolders.clear()
                continue
            visited.add(real_path)
            if "result.json" in file_names:
                subfolders.clear()
                yield Path(folder)
            else:
                subfolders[:] = sorted(name for name in subfolders if name not in SKIPPED_FOLDERS)
