"""A split that has been scored, with what its report needs."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from plainloop.reports.details import Details
from plainloop.runs.scores import Evaluation


@dataclass
class Scored:
    title: str
    split: str
    evaluation: Evaluation
    details: Details | None
    name_of: Callable[[int], str]  # a sample's name, by its place in the split
    pictures_of: Callable[[list[int]], dict[int, np.ndarray]]
    metrics: dict[str, float] = field(init=False)

    def __post_init__(self) -> None:
        self.metrics = {f"{self.split}/{name}": value for name, value in self.evaluation.scores.items()}
