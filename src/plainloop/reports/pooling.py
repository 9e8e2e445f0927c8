"""Pool runs into settings, and find the keys that tell the settings apart."""

import hashlib
import json
from collections import defaultdict
from typing import Any

from plainloop.config.defaults import default_choices
from plainloop.reports.leaderboard import Run, Setting
from plainloop.runs.files import split_rule_of
from plainloop.runs.identity import continuation_marks

IGNORED_GROUPS = ("logger", "device", "search")


def pool(runs: list[Run], notes: list[str]) -> list[Setting]:
    """Runs pool only if their config, data, split, precision, code and parents agree. Adds findings to `notes`."""
    edited_files = _edited_files(runs)
    settings = _group(runs, edited_files)
    for setting in settings:
        distinct_runs = _one_per_seed_and_fold(setting.runs)
        if len(distinct_runs) < len(setting.runs):
            notes.append(f"Runs that repeat a setting and a seed count once, such as {setting.runs[0].folder.name}.")
        setting.runs = distinct_runs

    for aspect in ("inputs", "split", "precision", "code", "parents"):
        variants = {setting.values.get(f"({aspect})") for setting in settings}
        if len(variants) > 1:
            note = f"These runs differ in their {aspect}, and such runs are not pooled"
            if aspect == "code":
                note += f": {', '.join(edited_files)}"
            notes.append(note + ".")
    for run in runs:
        for mark in continuation_marks(run.result):
            notes.append(f"{run.folder.name} was continued across a change, so a fresh run may differ: {mark}")
    for run in runs:
        notes += run.result.get("split_notes", [])
    return settings


def _edited_files(runs: list[Run]) -> list[str]:
    """The source files of which the runs used more than one version."""
    versions = defaultdict(set)
    for run in runs:
        code_hashes = run.result.get("fingerprints", {}).get("code", {})
        for name, digest in code_hashes.items():
            versions[name].add(digest)
    return sorted(name for name, digests in versions.items() if len(digests) > 1)


def _group(runs: list[Run], edited_files: list[str]) -> list[Setting]:
    configs = [_config_text(run) for run in runs]
    origins = [_origin(run, edited_files) for run in runs]
    origin_by_config = {config: origin for config, origin in zip(configs, origins) if origin}
    first_origin = next((origin for origin in origins if origin), {})

    settings: dict[str, Setting] = {}
    for run, config, origin in zip(runs, configs, origins):
        if not origin:  # a job that failed at its start recorded none, and still belongs with its other seeds
            origin = origin_by_config.get(config, first_origin)
        identity = config + str(origin)
        if identity not in settings:
            settings[identity] = Setting(values=_choices(run) | run.settings | origin)
        settings[identity].runs.append(run)
    return list(settings.values())


def _config_text(run: Run) -> str:
    """Runs of different folds pool, but not with a run that has none."""
    has_fold = run.fold is not None
    return json.dumps([run.settings, has_fold], sort_keys=True, default=str)


def _choices(run: Run) -> dict[str, str]:
    choices = default_choices() | run.result.get("choices", {})
    return {group: option for group, option in choices.items() if group not in IGNORED_GROUPS}


def _origin(run: Run, edited_files: list[str]) -> dict[str, str]:
    """What a score depends on besides the config. The brackets set these columns apart from the config's keys."""
    fingerprints = run.result.get("fingerprints")
    if not fingerprints:
        return {}
    if run.fold is None:
        split = fingerprints["split"]
    else:  # each fold has a fingerprint of its own, so what made the folds is compared instead
        split = [run.settings.get(key) for key in ("data.folds", "data.split_seed", "data.val_size", "data.group")]
        split.append(split_rule_of(run.result))
    max_batches = run.settings.get("trainer.max_batches")
    overfit = run.settings.get("trainer.overfit")
    return {
        "(inputs)": fingerprints["inputs"][:6],
        "(split)": _short_hash([fingerprints["targets"], split, max_batches, overfit]),
        "(code)": _short_hash([fingerprints["code"].get(name) for name in edited_files]),
        "(precision)": run.result["provenance"]["precision"],
        "(parents)": _short_hash(sorted(run.result.get("parents", {}).values())),
        "(continued)": "across a change" if continuation_marks(run.result) else "no",
    }


def _short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:6]


def _one_per_seed_and_fold(runs: list[Run]) -> list[Run]:
    """A finished run is preferred: it comes later, so it replaces one that is not."""
    not_finished = [run for run in runs if run.outcome != "finished"]
    finished = [run for run in runs if run.outcome == "finished"]
    by_seed_and_fold = {(run.seed, run.fold): run for run in not_finished + finished}
    return list(by_seed_and_fold.values())


def differing_keys(settings: list[Setting]) -> list[str]:
    """What tells the settings apart, without the keys that merely come with a group's option."""
    merged: dict[str, Any] = {}
    for setting in settings:
        merged.update(setting.values)
    return [key for key in merged if _differs_within_an_option(key, settings) or _is_shared_and_differs(key, settings)]


def _differs_within_an_option(key: str, settings: list[Setting]) -> bool:
    """As optimizer.momentum does if two settings with optimizer=sgd disagree on it. That Adam has none is no news."""
    group = key.partition(".")[0]
    values_by_option = defaultdict(set)
    for setting in settings:
        option = setting.values.get(group) if "." in key else None
        value = repr(setting.values[key]) if key in setting.values else "absent"  # a list cannot go in a set
        values_by_option[option].add(value)
    return any(len(values) > 1 for values in values_by_option.values())


def _is_shared_and_differs(key: str, settings: list[Setting]) -> bool:
    """As optimizer.lr may between SGD and Adam, which both have one."""
    if key.endswith("_target_"):  # the group's own column says as much
        return False
    if not all(key in setting.values for setting in settings):
        return False
    return len({repr(setting.values[key]) for setting in settings}) > 1
