"""A run is its folder: one process holds it, and only the same run may continue in it."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from plainloop.base.errors import Refused, UserError, listed
from plainloop.base.quoting import shell_word
from plainloop.base.redact import redact, redact_code, redact_text
from plainloop.config.added_keys import with_added_keys
from plainloop.config.defaults import Config, default_config
from plainloop.config.instantiate import targets_in
from plainloop.config.job import Job
from plainloop.config.own_folder import without_folder
from plainloop.runs import files
from plainloop.runs.code import edited_files
from plainloop.runs.identity import Change, changed_settings
from plainloop.runs.parents import JOB, digest_of, retrained

Result = dict[str, Any]
LENGTH_KEYS = ("trainer.epochs", "trainer.max_steps")


def shown(path: Path) -> str:
    """A path as the user would type it."""
    job = JOB.get()
    typed_in = job.typed_in if job else Path.cwd()
    if path.is_relative_to(typed_in):
        path = path.relative_to(typed_in)
    return shell_word(path.as_posix())  # Windows takes forward slashes too


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run never blocks its own resume."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is using {shown(folder)}. Wait for it, or choose another name.") from None
    try:
        with lock:
            try:
                yield
            finally:
                with suppress(OSError):  # Windows cannot delete an open file, so there the lock does so afterwards
                    if os.listdir(folder) == [".lock"]:
                        (folder / ".lock").unlink()
    finally:
        with suppress(OSError):
            folder.rmdir()  # if it is empty: a run that was refused at the start leaves nothing behind


def earlier_result(folder: Path) -> Result | None:
    """The result of the run in `folder`, unless it has nothing to keep."""
    if (folder / "comparison.csv").exists() and not (folder / "result.json").exists():
        raise UserError(f"{shown(folder)} holds a sweep, not a single run. Add -m, or choose another name.")
    if not any((folder / name).exists() for name in ("result.json", "config.yaml", "checkpoints", "metrics.jsonl")):
        if any(folder.glob("*/result.json")):  # inside a run, they would be missing from every comparison
            raise UserError(f"{shown(folder)} holds other runs. Choose another name.")
        for outer in folder.parents[:2]:
            if (outer / "result.json").exists() and (outer / "metrics.jsonl").exists():
                raise UserError(f"{shown(folder)} lies inside another run. Choose another name.")
        return None
    result = files.read_result(folder)
    if result["status"] in ("finished", "diverged") or has_checkpoints(folder):
        return result
    if files.read_metrics(folder, containing='"epoch"'):
        raise UserError(
            f"{shown(folder)} holds a run that has trained, but its checkpoints are missing. "
            "Restore checkpoints/ from a copy, or to train afresh, delete the folder."
        )
    return None


def has_checkpoints(folder: Path) -> bool:
    return any(folder.glob("checkpoints/*.pt"))


def missing_rows(rows: list[dict[str, Any]], epochs: int) -> list[str]:
    """A line for the user, if metrics.jsonl has been cut short."""
    present = {row.get("epoch") for row in rows}
    missing = [str(epoch) for epoch in range(1, epochs + 1) if epoch not in present]
    if not missing:
        return []
    return [f"metrics.jsonl has lost the rows of these epochs, so the curves lack them: {listed(missing)}"]


def comparable(config: Config, job: Job) -> Config:
    """A config, with any keys that it lacks filled in as for this job, so that the two can be compared."""
    defaults = default_config(job.choices, job.config_dirs)
    return with_added_keys(without_folder(config, job.folder), defaults, trusted=set(targets_in(job.config)))


def require_same_run(job: Job, earlier: Result, extendable: bool) -> bool:
    """Refuse a changed config, parent or code. Returns whether the job makes the run longer."""
    changes = {key: change for key, change in _changes(job).items() if not change.is_of_secret}
    if "init_from" in changes and digest_of(str(job.config["init_from"])) in earlier.get("parents", {}).values():
        del changes["init_from"]  # the same weights, in another place
    raised = [key for key in LENGTH_KEYS if key in changes and _has_grown(changes[key].old, changes[key].new)]
    if extendable:
        changes = {key: change for key, change in changes.items() if key not in raised}
    if changes:
        lines = [f"  {key}: {change.old} -> {change.new}" for key, change in changes.items()][:12]
        if raised and not extendable:
            lines.append("The learning-rate schedule depends on the number of epochs or steps.")
        raise refusal(job.folder, "\n".join(["a different config:", *lines]))

    changed_parents = retrained(earlier.get("parents", {}))
    if changed_parents:
        raise refusal(job.folder, f"a different parent: {shown(changed_parents[0])} has other weights now.")
    edits = edits_since(job, earlier)
    if edits and not job.config["accept_code_change"]:
        what = "code" if any(name.endswith(".py") for name in edits) else "secrets"
        raise refusal(job.folder, f"different {what}: {listed(edits)}\nTo keep this run, add accept_code_change=true.")
    return bool(raised)


def edits_since(job: Job, earlier: Result) -> list[str]:
    """What accept_code_change accepts: edited files, and the keys of replaced secrets, such as a token that expired."""
    secrets = [key for key, change in _changes(job).items() if change.is_of_secret]
    return edited_files(earlier, job.config) + secrets


def _changes(job: Job) -> dict[str, Change]:
    return changed_settings(comparable(files.read_config(job.folder), job), comparable(job.config, job), job.secrets)


def _has_grown(old: object, new: object) -> bool:
    return isinstance(old, int) and isinstance(new, int) and new > old


def same_data(result: Result, fingerprints: dict[str, str]) -> bool:
    return all(result["fingerprints"][name] == value for name, value in fingerprints.items())


def require_same_data(folder: Path, earlier: Result, fingerprints: dict[str, str]) -> None:
    if not same_data(earlier, fingerprints):
        raise refusal(folder, "different data: its samples or labels have changed.")


def refusal(folder: Path, what: str) -> Refused:
    return Refused(
        f"{shown(folder)} holds a run with {what}\n"
        f"For a new run, choose another name. To start it from these weights, add init_from={shown(folder)}"
    )


def describe(job: Job, **facts: Any) -> Result:
    """Write result.json, config.yaml and, the first time, .hydra/. Returns the result."""
    result = {"format": files.FORMAT, "status": "running", "metrics": {}, "choices": job.choices, **facts}
    config = files.to_yaml(job.config_to_store())
    files.write_result(job.folder, result)
    files.write_atomic(job.folder / "config.yaml", config, durable=True)
    if job.hydra and not has_checkpoints(job.folder):
        (job.folder / ".hydra").mkdir(exist_ok=True)
        files.write_atomic(job.folder / ".hydra/config.yaml", config)
        files.write_atomic(job.folder / ".hydra/overrides.yaml", files.to_yaml(redact(job.overrides, job.secrets)))
        files.write_atomic(job.folder / ".hydra/hydra.yaml", files.to_yaml(redact({"hydra": job.hydra}, job.secrets)))
    return result


@dataclass
class Explanation:
    line: str  # for result.json
    text: str  # for train.log


def explain(error: BaseException, secrets: list[str]) -> Explanation:
    if isinstance(error, UserError):
        message = redact_text(str(error), secrets)
        return Explanation(line=message, text=message)
    parts = []
    for part in traceback.format_exception(error):
        is_code = part.startswith("  File ")
        parts.append(redact_code(part, secrets) if is_code else redact_text(part, secrets))
    return Explanation(line=redact_text(f"{type(error).__name__}: {error}", secrets), text="".join(parts))


def record_failure(job: Job, error: BaseException) -> None:
    """For a sweep's job that could not do so itself: it failed before training, or its process was killed."""
    explanation = explain(error, job.secrets)
    with suppress(UserError), locked(job.folder):
        if (job.folder / "result.json").exists():
            result = files.read_result(job.folder)
        else:
            result = describe(job)
        is_recorded = result["status"] == "failed" and result.get("error") == explanation.line
        if result["status"] in ("running", "failed") and not is_recorded:
            files.write_result(job.folder, result | {"status": "failed", "error": explanation.line})
            with (job.folder / "train.log").open("a", encoding="utf-8") as log:
                log.write(explanation.text + "\n")
