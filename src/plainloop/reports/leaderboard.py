"""What a leaderboard is made of: runs, which pooling.py groups into settings, which ranking.py puts on boards."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special  # scipy.stats is much slower to import

from plainloop.base.errors import UserError
from plainloop.runs import files
from plainloop.runs.identity import settings_of
from plainloop.runs.stored import config_with_added_keys

ALPHA = 0.05
SKIPPED_FOLDERS = ("wandb", ".venv", ".git")


@dataclass
class Run:
    folder: Path
    result: dict[str, Any]
    settings: dict[str, Any]  # the flat config, without the seed and the fold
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
        return self.result["metrics"].get(metric)


@dataclass
class Statistics:
    n: int
    mean: float | None = None
    std: float | None = None
    ci95_low: float | None = None
    ci95_high: float | None = None


@dataclass
class Setting:
    """The runs that differ only in their seed and fold: a row of the leaderboard."""

    values: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    rank: int | None = None
    p_value: float | None = None
    verdict: str = ""

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.outcome == "finished"]

    @property
    def has_folds(self) -> bool:
        return self.runs[0].fold is not None

    def scores_of(self, metric: str) -> np.ndarray:
        """A value per seed, or with folds, per fold: the mean of its seeds."""
        groups = defaultdict(list)
        for run in self.finished:
            score = run.score(metric)
            if score is not None:
                group = run.fold if self.has_folds else run.seed
                groups[group].append(score)
        return np.array([sum(scores) / len(scores) for scores in groups.values()])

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
        t_quantile = special.stdtrit(n - 1, 1 - ALPHA / 2)
        half_width = t_quantile * std / n**0.5
        return Statistics(n, mean, std, ci95_low=mean - half_width, ci95_high=mean + half_width)


@dataclass
class Board:
    """Settings that were scored on the same samples by the same metric, best first."""

    monitor: str | None
    settings: list[Setting]


def find_runs(folders: Iterable[Path], config_dirs: Sequence[Path], notes: list[str]) -> list[Run]:
    """The runs in and below `folders`. One that cannot be read is left out, with a line added to `notes`."""
    runs = []
    for folder in _run_folders(folders):
        try:
            result = files.read_result(folder)
            settings = settings_of(config_with_added_keys(folder, config_dirs))
        except UserError as error:
            notes.append(f"Left out: {error}")
            continue
        seed = settings.pop("seed", None)
        fold = settings.pop("data.fold", None)
        runs.append(Run(folder, result, settings, seed, fold))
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
