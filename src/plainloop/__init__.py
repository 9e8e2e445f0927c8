"""plainloop. `plainloop.load(RUN)` opens a trained model for use from Python."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from plainloop.base.imported import watch_imports

if TYPE_CHECKING:
    from plainloop.use.trained import Trained

watch_imports()  # first of all, so that a run can record the code that it really runs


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
