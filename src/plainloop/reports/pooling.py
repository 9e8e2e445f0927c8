"""Pool runs into settings."""

import hashlib
import json
from collections import defaultdict
from typing import Any

from plainloop.config.defaults import default_choices
from plainloop.reports.leaderboard import Run, Setting
from plainloop.runs.files import split_rule_of
from plainloop.runs.identity import continuation_marks

IGNORED_GROUPS = ("logger", "device", "search")
FILE_KEYS = ("data.path", "data.val_path", "data.test_path")
FOLD_KEYS = ("data.folds", "data.split_seed", "data.val_size", "data.group", "data.time")


def pool(runs: list[Run], notes: list[str]) -> list[Setting]:
    """Runs pool only if their config, data, split, precision, code and parents agree. Adds findings to `notes`."""
    edited_files = _edited_files(runs)
    settings = _group(runs, edited_files)
    for setting in settings:
        distinct_runs = _one_per_seed_and_fold(setting.runs)
        if len(distinct_runs) < len(setting.runs):
            notes.append(f"Runs that repeat a setting and a seed count once, such as {setting.runs[0].folder.name}.")
        setting.runs = distinct_runs

    if edited_files:
        notes.append(f"These runs differ in their code, and such runs are not pooled: {', '.join(edited_files)}.")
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
    origins = [_origin(run, edited_files) for run in runs]
    known_origins = {}
    for run, origin in zip(runs, origins):
        if origin:
            known_origins[str(_files(run))] = origin
            known_origins[str(_files(run)) + _config_text(run)] = origin

    settings: dict[str, Setting] = {}
    files_by_data: dict[str, dict[str, Any]] = {}  # data that was moved or copied keeps the name that it had first
    for run, origin in zip(runs, origins):
        files = _files(run)
        if origin:
            fingerprints = run.result["fingerprints"]
            files = files_by_data.setdefault(fingerprints["inputs"] + fingerprints["targets"], files)
        else:  # a job that failed at its start recorded none, and still belongs with its other seeds
            origin = known_origins.get(str(files) + _config_text(run)) or known_origins.get(str(files), {})
        identity = _config_text(run) + str(origin or files)
        if identity not in settings:
            settings[identity] = Setting(values=_choices(run) | files | run.settings | origin)
        settings[identity].runs.append(run)
    return list(settings.values())


def _files(run: Run) -> dict[str, Any]:
    return {key: run.config[key] for key in FILE_KEYS if key in run.config}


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
        split = [run.settings.get(key) for key in FOLD_KEYS]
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
