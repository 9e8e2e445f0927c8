"""`plainloop.results`: a flat dict for each run."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from plainloop.reports.leaderboard import COSTS, find_runs


def flat_results(folder: Path, config_dirs: Sequence[Path]) -> list[dict[str, Any]]:
    notes: list[str] = []
    runs = find_runs([folder], config_dirs, notes)
    for note in notes:
        warnings.warn(note, stacklevel=3)

    rows = []
    for run in runs:
        row: dict[str, Any] = {"folder": str(run.folder), "status": run.outcome}
        row |= run.result.get("choices", {})
        row |= run.config
        row |= run.result["metrics"]
        for name in ("best_epoch", *COSTS):
            row[name] = run.result.get(name)
        rows.append(row)
    return rows
