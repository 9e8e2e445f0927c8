"""What each reader of new inputs yields."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Chunk:
    inputs: Any  # not yet normalised: an array, or a Dataset's batch, which may have any structure
    # Class indices, or numbers in the target's units. Empty for inputs that are read without labels.
    targets: np.ndarray = field(default_factory=lambda: np.empty(0))
    names: list[str] | None = None  # what to call each sample in a report
    keys: dict[str, np.ndarray] = field(default_factory=dict)  # the columns that join a prediction to its input
