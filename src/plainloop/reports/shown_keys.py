"""Find the keys that tell the settings apart, and show files by their names."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from plainloop.reports.leaderboard import Setting

FINGERPRINTS = {  # a hash gets a column only where no key of these beginnings explains it
    "(inputs)": ("data",),
    "(split)": ("data", "trainer.max_batches", "trainer.overfit"),
    "(parents)": ("init_from", "loop", "loss"),
}


def keys_to_show(settings: list[Setting], notes: list[str]) -> list[str]:
    """Also rewrites some of their values for display, and adds to `notes` why runs were kept apart."""
    _count_training_samples(settings)
    merged: dict[str, Any] = {}
    for setting in settings:
        merged.update(setting.values)
    keys = [key for key in merged if _differs_within_an_option(key, settings) or _is_shared_and_differs(key, settings)]

    for fingerprint, beginnings in FINGERPRINTS.items():
        if fingerprint not in keys:
            continue
        if _follows_from(fingerprint, [key for key in keys if key.startswith(beginnings)], settings):
            keys.remove(fingerprint)
    for key in keys:
        _shorten_paths(key, settings)
        if key in (*FINGERPRINTS, "(precision)"):
            notes.append(f"These runs differ in their {key.strip('()')}, and such runs are not pooled.")
    return keys


def _count_training_samples(settings: list[Setting]) -> None:
    """data.train_size may be a count, a fraction or null, which only as counts can be put on one axis."""
    if all(setting.values.get("data.train_size") is None for setting in settings):
        return
    for setting in settings:
        if setting.finished:
            setting.values["data.train_size"] = setting.finished[0].result["samples"]["train"]


def _follows_from(key: str, other_keys: list[str], settings: list[Setting]) -> bool:
    """Whether settings that agree on the other keys agree on this one."""
    values = defaultdict(set)
    for setting in settings:
        others = repr([setting.values.get(other) for other in other_keys])
        values[others].add(repr(setting.values.get(key)))
    return all(len(found) == 1 for found in values.values())


def _differs_within_an_option(key: str, settings: list[Setting]) -> bool:
    """As optimizer.momentum does if two settings with optimizer=sgd disagree on it. That Adam has none is no news."""
    package = key.partition(".")[0]
    group = next((name for name in settings[0].values if name.endswith(f"@{package}")), package)  # as model@teacher
    values_by_option = defaultdict(set)
    for setting in settings:
        option = setting.values.get(group) if "." in key else None
        value = repr(setting.values[key]) if key in setting.values else "absent"  # a list cannot go in a set
        values_by_option[option].add(value)
    return any(len(values) > 1 for values in values_by_option.values())


def _is_shared_and_differs(key: str, settings: list[Setting]) -> bool:
    """As optimizer.lr may between SGD and Adam, which both have one."""
    if key.endswith(("_target_", "_args_")):  # the group's own column says as much
        return False
    if not all(key in setting.values for setting in settings):
        return False
    return len({repr(setting.values[key]) for setting in settings}) > 1


def _shorten_paths(key: str, settings: list[Setting]) -> None:
    """To the shortest ends that tell them apart: a/train.csv and b/train.csv keep a folder each."""
    values = [setting.values.get(key) for setting in settings]
    paths = {value for value in values if isinstance(value, str) and os.path.isabs(value)}
    length = 1
    while len({Path(path).parts[-length:] for path in paths}) < len({Path(path) for path in paths}):
        length += 1
    for setting, value in zip(settings, values):
        if isinstance(value, str) and value in paths:
            setting.values[key] = Path(*Path(value).parts[-length:]).as_posix()
