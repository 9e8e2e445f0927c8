"""What a command says when its run has finished before."""

import time
from typing import Any

from plainloop.base.errors import listed
from plainloop.config.job import Job
from plainloop.runs import files
from plainloop.runs.console import outcome
from plainloop.runs.folder import edits_since, missing_rows, shown
from plainloop.runs.parents import digest_of


def monitored_value(result: dict[str, Any]) -> float | None:
    """What Hydra's sweepers and callbacks get as a job's return value: trainer.monitor at the best epoch."""
    return result.get("metrics", {}).get(result.get("monitor"))


def already_finished(job: Job, result: dict[str, Any]) -> str:
    folder = job.folder
    written = time.localtime((folder / "result.json").stat().st_mtime)
    when = result.get("ended", time.strftime("%Y-%m-%d %H:%M", written))  # release 0.2.0 did not store it
    lines = [
        f"This run has already finished, on {when[:16]}, so nothing was trained now.",
        "Its config, data, code and parent runs were compared, but not installed libraries, or files that your code "
        "opens by itself. To train afresh, choose another name or delete its folder.",
    ]
    edits = edits_since(job, result)
    if edits:
        lines.append(f"The result is from before your edit of {listed(edits)}.")
    for parent in result.get("parents", {}):
        if digest_of(parent) is None:
            lines.append(f"Its parent {parent} is no longer there, so that was not compared.")
    for name in ("best", "last"):
        if not files.checkpoint_path(folder, name).exists():
            lines.append(f"Its checkpoints/{name}.pt is missing.")
    lines += missing_rows(files.read_metrics(folder), result["epochs"])
    return "\n".join([*lines, *result.get("split_notes", []), outcome(result, shown(folder))])
