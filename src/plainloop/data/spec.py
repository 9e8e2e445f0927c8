"""What training learned about the data. It is stored in each checkpoint, so that predict prepares inputs alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plainloop.base.settings import Task


@dataclass
class Spec:
    task: Task
    input_shape: list[int]
    input_dtype: str
    num_outputs: int
    classes: list[str] | None = None
    mean: list[float] | None = None  # in the inputs' raw units: per channel for images, else per last axis
    std: list[float] | None = None
    target_mean: list[float] | None = None  # regression trains on standardised targets
    target_std: list[float] | None = None
    white: float | None = None  # a white pixel's raw value
    flatten: bool = False  # for a model that takes num_features
    several_inputs: bool = False  # a tuple or dict, of which input_shape describes the first
    table: dict[str, Any] | None = None  # how each column becomes numbers

    @property
    def images(self) -> bool:
        return len(self.input_shape) == 3

    def standardised(self, targets: np.ndarray) -> np.ndarray:
        """What a regression model trains on. Other targets pass through."""
        if self.target_mean is None:
            return targets
        return ((targets.reshape(-1, self.num_outputs) - np.array(self.target_mean)) / self.target_std).astype(
            np.float32
        )

    def in_target_units(self, values: Tensor) -> Tensor:
        """The inverse of `standardised`, in float64."""
        if self.target_mean is None:
            return values
        mean, std = torch.tensor([self.target_mean, self.target_std], dtype=torch.float64)
        return values.reshape(-1, self.num_outputs) * std + mean


class Normalize(nn.Module):
    """Raw inputs to what the model sees. A module, so that an exported model can carry it."""

    mean: Tensor
    scale: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.scales, self.flatten = spec.mean is not None, spec.flatten
        shape = (-1, 1, 1) if spec.images else (-1,)
        self.register_buffer("mean", torch.tensor(spec.mean or 0.0).reshape(shape))
        self.register_buffer("scale", 1 / torch.tensor(spec.std or 1.0).reshape(shape))

    def forward(self, inputs: Any) -> Any:
        if self.scales:
            inputs = inputs.to(torch.float32, copy=True).sub_(self.mean).mul_(self.scale)
        return inputs.flatten(1) if self.flatten else inputs
