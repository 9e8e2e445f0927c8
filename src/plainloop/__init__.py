"""plainloop. `plainloop.load(RUN)` opens a trained model for use from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from plainloop.use.trained import Trained


def load(
    run: str | Path, overrides: Sequence[str] = (), config_dir: str | None = None, device: str = "auto"
) -> "Trained":
    """A run's best weights, with its preprocessing. It changes nothing in your process, not even the random state."""
    from plainloop.use.trained import Trained  # only now, because it imports torch

    return Trained(run, overrides, config_dir, device)
