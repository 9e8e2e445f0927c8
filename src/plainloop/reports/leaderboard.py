"""Pool runs into settings, rank those on the validation metric, and say which differences are real."""

import hashlib
import json
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from plainloop.base.errors import UserError
from plainloop.runs import files
from plainloop.runs.identity import settings_of

REPEATS = ("seed", "data.fold")  # runs that differ only in these are one setting
ALPHA = 0.05


@dataclass
class Run:
    folder: Path
    result: dict[str, Any]
    settings: dict[str, Any]
    seed: Any
    fold: Any

    @property
    def outcome(self) -> str:
        status = "pruned" if self.result.get("stopped_by") == "pruning" else self.result["status"]
        return "unfinished" if status in ("running", "interrupted") else status


@dataclass
class Setting:
    values: dict[str, Any]
    runs: list[Run] = field(default_factory=list)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    rank: int | None = None
    p: float | None = None
    verdict: str = ""

    @property
    def finished(self) -> list[Run]:
        return [run for run in self.runs if run.outcome == "finished"]

    @property
    def folded(self) -> bool:
        return self.runs[0].fold is not None

    def pooled(self, metric: str) -> np.ndarray:
        """A value per seed, or with folds, per fold: the mean of its seeds."""
        groups = defaultdict(list)
        for run in self.finished:
            if (value := run.result["metrics"].get(metric)) is not None:
                groups[run.fold if self.folded else run.seed].append(value)
        return np.array([sum(values) / len(values) for values in groups.values()])

    def statistics(self) -> dict[str, Any]:
        n = len(self.scores)
        mean, std = self.scores.mean() if n else None, self.scores.std(ddof=1) if n > 1 else None
        found = {"n": n or len(self.finished), "mean": mean, "std": std, "ci95_low": None, "ci95_high": None}
        if mean is not None and std is not None and not self.folded:  # folds share training data: no interval holds
            half = stdtrit(n - 1, 1 - ALPHA / 2) * std / n**0.5
            found |= {"ci95_low": mean - half, "ci95_high": mean + half}
        return found


@dataclass
class Board:
    """Settings that were scored on the same samples by the same metric, best first."""

    monitor: str | None
    settings: list[Setting]


def find_runs(folders: Iterable[Path], notes: list[str]) -> list[Run]:
    runs, seen = [], set()
    for top in folders:
        for folder, below, names in os.walk(top, followlinks=True):
            known, path = os.path.realpath(folder) in seen, Path(folder)
            seen.add(os.path.realpath(folder))
            below[:] = [] if known or "result.json" in names else sorted(set(below) - {"wandb", ".venv", ".git"})
            if "result.json" in names and not known:
                try:
                    result, settings = files.read_result(path), settings_of(files.read_config(path))
                except UserError as error:
                    notes.append(f"Left out: {error}")
                    continue
                runs.append(Run(path, result, settings, *(settings.pop(key, None) for key in REPEATS)))
    return runs


def pool(runs: list[Run], notes: list[str]) -> list[Setting]:
    """Runs pool only if their config, data, split, precision and code all agree."""
    hashes = {item for run in runs for item in run.result.get("fingerprints", {}).get("code", {}).items()}
    edited = sorted(name for name, count in Counter(name for name, _ in hashes).items() if count > 1)
    origins = [_origin(run, edited) for run in runs]
    configs = [json.dumps([run.settings, run.fold is None], sort_keys=True, default=str) for run in runs]
    sibling = {config: origin for config, origin in zip(configs, origins) if origin}
    usual = next(filter(None, origins), {})
    settings: dict[str, Setting] = {}
    for run, config, origin in zip(runs, configs, origins):
        origin = origin or sibling.get(config, usual)  # a job that failed at its start recorded none
        choices = {k: v for k, v in run.result.get("choices", {}).items() if k not in ("logger", "device", "search")}
        settings.setdefault(config + str(origin), Setting(choices | run.settings | origin)).runs.append(run)
    for setting in settings.values():
        once = {(run.seed, run.fold): run for run in sorted(setting.runs, key=lambda run: run.outcome == "finished")}
        if len(once) < len(setting.runs):
            notes.append(f"Runs that repeat a setting and a seed count once, such as {setting.runs[0].folder.name}.")
        setting.runs = list(once.values())
    for key in ("(inputs)", "(split)", "(precision)", "(code)"):
        if len({setting.values.get(key) for setting in settings.values()}) > 1:
            files_named = f": {', '.join(edited)}" * (key == "(code)")
            notes.append(f"These runs differ in their {key[1:-1]}, and such runs are not pooled{files_named}.")
    return list(settings.values())


def _origin(run: Run, edited: list[str]) -> dict[str, Any]:
    if not (prints := run.result.get("fingerprints")):
        return {}
    folds = [run.settings.get(f"data.{key}") for key in ("folds", "split_seed", "val_size", "group")]
    split = [prints["targets"], prints["split"] if run.fold is None else folds]
    limits = [run.settings.get(f"trainer.{key}") for key in ("max_batches", "overfit")]
    code = [prints["code"].get(name) for name in edited]
    origin = {"(inputs)": prints["inputs"][:6], "(split)": _short(split + limits), "(code)": _short(code)}
    return origin | {"(precision)": run.result["provenance"]["precision"]}


def _short(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]


def differing_keys(settings: list[Setting]) -> list[str]:
    """What tells the settings apart, without the keys that merely come with a group's option."""
    keys = []
    for key in dict.fromkeys(key for setting in settings for key in setting.values):
        seen = {
            (s.values.get(key.partition(".")[0]) if "." in key else None, repr(s.values.get(key, ...)))
            for s in settings
        }
        options, values = {str(option) for option, _ in seen}, {value for _, value in seen}
        shared = repr(...) not in values and not key.endswith("_target_")
        if len(seen) > len(options) or (shared and len(values) > 1):
            keys.append(key)
    return keys


def boards(settings: list[Setting]) -> list[Board]:
    grouped = defaultdict(list)
    for setting in settings:
        values = setting.values
        recorded = [run.result["monitor"] for run in setting.runs if "monitor" in run.result]  # None: no validation
        monitor = recorded[0] if recorded else values.get("trainer.monitor")
        grouped[monitor, values.get("(split)"), values.get("trainer.monitor_mode")].append(setting)
    found = [_ranked(monitor, mode, members) for (monitor, _, mode), members in grouped.items()]
    return sorted(found, key=lambda board: (board.monitor is None, -len(board.settings)))


def _ranked(monitor: str | None, mode: str | None, settings: list[Setting]) -> Board:
    if not monitor or not monitor.startswith("val/"):
        for setting in settings:
            setting.verdict = "unranked: no validation metric"
        return Board(None, settings)
    for setting in settings:
        setting.scores = setting.pooled(monitor)
    sign, folds = -1 if mode == "max" else 1, max(len({run.fold for run in s.runs}) for s in settings)

    def incomplete(setting: Setting) -> bool:
        return len(setting.finished) < len(setting.runs) or (setting.folded and len(setting.scores) < folds)

    settings.sort(key=lambda s: (incomplete(s), sign * s.scores.mean() if len(s.scores) else math.inf))
    leader, *others = ranked = [setting for setting in settings if len(setting.scores)] or [Setting({})]
    for rank, setting in enumerate(ranked, 1):
        setting.rank, setting.verdict = rank, "leader"
    pairs = math.comb(len(ranked), 2)
    for other in others:
        other.verdict = "incomplete" if incomplete(other) else _verdict(leader, other, monitor, sign, pairs)
    return Board(monitor, settings)


def _verdict(leader: Setting, other: Setting, monitor: str, sign: int, pairs: int) -> str:
    """A paired t-test. The leader was picked after the fact, so Bonferroni's correction counts every pair."""
    if leader.folded:
        return ""
    ours, theirs = ({run.seed: run.result["metrics"].get(monitor) for run in s.finished} for s in (leader, other))
    gaps = np.array([sign * (theirs[seed] - ours[seed]) for seed in ours if None not in (theirs.get(seed), ours[seed])])
    if len(gaps) < 2:
        return f"cannot be told: {'one' if len(gaps) else 'no'} shared seed"
    # Accuracy moves in whole samples, so a few seeds can give the same gap by chance. That is not zero noise.
    samples = leader.finished[0].result.get("samples", {}).get("val") if "accuracy" in monitor else None
    deviation = gaps.std(ddof=1) if np.ptp(gaps) > 1e-12 else 1 / samples if samples else 1e-12
    other.p = min(1.0, pairs * 2 * float(stdtr(len(gaps) - 1, -abs(gaps.mean()) / deviation * len(gaps) ** 0.5)))
    if other.p >= ALPHA:
        return "within noise"
    return "worse than the leader" if gaps.mean() > 0 else "better on shared seeds"
