"""A run is its folder: one process holds it, and only the same run may continue in it."""

import os
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from plainloop.base.errors import Refused, UserError
from plainloop.base.redact import redact, redact_text
from plainloop.config.job import Job
from plainloop.runs import files
from plainloop.runs.identity import changed_settings, edited_files


def shown(path: Path) -> str:
    """A path as the user would type it."""
    return shlex.quote(str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run never blocks its own resume."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another process is using {shown(folder)}. Wait for it, or choose another name.") from None
    with lock:
        try:
            yield
        finally:
            if os.listdir(folder) == [".lock"]:  # refused at the start: leave nothing behind
                (folder / ".lock").unlink()
                with suppress(OSError):
                    folder.rmdir()


def earlier_result(folder: Path) -> dict[str, Any] | None:
    """The result of the run in `folder`, unless it has nothing to keep."""
    if (folder / "comparison.csv").exists() and not (folder / "result.json").exists():
        raise UserError(f"{shown(folder)} holds a sweep, not a single run. Add -m, or choose another name.")
    if not any((folder / name).exists() for name in ("result.json", "config.yaml", "checkpoints", "metrics.jsonl")):
        return None
    result = files.read_result(folder)
    saved = any(folder.glob("checkpoints/*.pt"))
    return result if saved or result["status"] in ("finished", "diverged") else None


def require_same_run(job: Job, earlier: dict[str, Any], extendable: bool) -> bool:
    """Refuse a changed config or changed code. Returns whether the job adds epochs to the run."""
    changes = changed_settings(files.read_config(job.folder), job.config)
    old_epochs, new_epochs = changes.get("trainer.epochs", (0, 0))
    if new_epochs > old_epochs and extendable:
        del changes["trainer.epochs"]
    if changes:
        listed = "".join(f"\n  {key}: {old} -> {new}" for key, (old, new) in list(changes.items())[:12])
        if new_epochs > old_epochs and not extendable:
            listed += "\nThe learning-rate schedule depends on the number of epochs."
        raise refusal(job.folder, f"a different config:{listed}")
    if (edited := edited_files(earlier, job.config)) and not job.config["accept_code_change"]:
        raise refusal(
            job.folder, f"different code: {', '.join(edited)}\nTo keep this run, add accept_code_change=true."
        )
    return new_epochs > old_epochs


def same_data(result: dict[str, Any], fingerprints: dict[str, str]) -> bool:
    return all(result["fingerprints"][name] == value for name, value in fingerprints.items())


def require_same_data(folder: Path, earlier: dict[str, Any], fingerprints: dict[str, str]) -> None:
    if not same_data(earlier, fingerprints):
        raise refusal(folder, "different data: its samples or labels have changed.")


def refusal(folder: Path, what: str) -> Refused:
    return Refused(
        f"{shown(folder)} holds a run with {what}\n"
        f"For a new run, choose another name. To start it from these weights, add init_from={shown(folder)}"
    )


def describe(job: Job, **facts: Any) -> dict[str, Any]:
    """Write result.json, config.yaml and, the first time, .hydra/. Returns the result."""
    result = {"format": files.FORMAT, "status": "running", "metrics": {}, "choices": job.choices, **facts}
    config = files.to_yaml(redact(job.config))
    files.write_result(job.folder, result)
    files.write_atomic(job.folder / "config.yaml", config, durable=True)
    if job.hydra and not any(job.folder.glob("checkpoints/*.pt")):
        (job.folder / ".hydra").mkdir(exist_ok=True)
        files.write_atomic(job.folder / ".hydra/config.yaml", config)
        files.write_atomic(job.folder / ".hydra/overrides.yaml", files.to_yaml(redact(job.overrides)))
        files.write_atomic(job.folder / ".hydra/hydra.yaml", files.to_yaml({"hydra": redact(job.hydra)}))
    return result


def explain(error: BaseException) -> tuple[str, str]:
    """One line for result.json, and the text for train.log."""
    if isinstance(error, UserError):
        return redact_text(str(error)), redact_text(str(error))
    return redact_text(f"{type(error).__name__}: {error}"), redact_text("".join(traceback.format_exception(error)))


def record_failure(job: Job, error: BaseException) -> None:
    """For a sweep's job that could not do so itself: it failed before training, or its process was killed."""
    with suppress(UserError), locked(job.folder):
        result = files.read_result(job.folder) if (job.folder / "result.json").exists() else describe(job)
        line, text = explain(error)
        if result["status"] in ("running", "failed") and (result["status"], result.get("error")) != ("failed", line):
            files.write_result(job.folder, result | {"status": "failed", "error": line})
            with (job.folder / "train.log").open("a", encoding="utf-8") as log:
                log.write(text + "\n")
