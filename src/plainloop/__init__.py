"""plainloop from Python: `train` a run, read many with `results`, and `load` one to use its model."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plainloop.base.errors import Diverged, UserError
from plainloop.base.imported import watch_imports

if TYPE_CHECKING:
    from plainloop.use.trained import Trained

watch_imports()  # first of all, so that a run can record the code that it really runs

__all__ = ["Diverged", "UserError", "load", "results", "train"]


def train(*overrides: str | Path) -> dict[str, Any]:
    """Train in this process, as `plainloop train OVERRIDES` does, and return the content of the run's result.json."""
    from plainloop.cli.in_process import train_in_process  # only now, because it imports torch

    return train_in_process([str(word) if isinstance(word, Path) else word for word in overrides])


def results(folder: str | Path, config_dir: str | None = None) -> list[dict[str, Any]]:
    """A flat dict for each run in or below `folder`, with its config and its metrics, for `pandas.DataFrame`."""
    from plainloop.reports.flat import flat_results

    return flat_results(Path(folder).expanduser(), [Path(config_dir)] if config_dir else [])


def load(
    run: str | Path, overrides: Sequence[str] = (), config_dir: str | None = None, device: str = "auto"
) -> "Trained":
    """A run's best weights, with its preprocessing. It changes nothing in your process, not even the random state."""
    from plainloop.use.trained import Trained  # only now, because it imports torch

    trained = Trained(run, overrides, config_dir, device)
    if trained.edited_model_files:
        warnings.warn(
            f"The model's code has changed since {run} was trained, so it may predict otherwise: "
            + ", ".join(trained.edited_model_files),
            stacklevel=2,
        )
    return trained
