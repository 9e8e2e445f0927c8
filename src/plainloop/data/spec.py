"""What training learned about the data. It is stored in each checkpoint, so that predict prepares inputs alike."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from plainloop.base.settings import IGNORE_INDEX, Task

READ_RULE = 2  # a run's files are always read by the rule that it began with. Release 0.2.0 had rule 1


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
    target_shape: list[int] = field(default_factory=list)  # of one sample as the source gives it; [] for one label
    ignore_index: int = IGNORE_INDEX  # the label of a token or pixel that does not count
    class_dim: int = 1  # which dimension of the model's output holds the classes of each token or pixel
    low: list[float] | None = None  # a table's inputs are held between these two, so that a wild one does no harm
    high: list[float] | None = None
    raw_pixels: bool = False  # the values of 16-bit or float images as they are, not as bytes
    read_rule: int = READ_RULE

    @property
    def images(self) -> bool:
        return len(self.input_shape) == 3

    @property
    def per_element(self) -> bool:
        """Whether each token or pixel has a class of its own."""
        return self.task == "classification" and len(self.target_shape) > 0

    @property
    def has_masks(self) -> bool:
        """Whether a target has a value for each pixel of its image."""
        return self.images and self.target_shape[-2:] == self.input_shape[1:]

    def as_trained(self, targets: np.ndarray) -> np.ndarray:
        """The targets that the loss gets. Regression's are standardised."""
        if self.task == "classification":
            return targets
        if self.target_mean is None:
            are_floats = self.task == "multilabel" or targets.dtype.kind == "f"
            return targets.astype(np.float32 if are_floats else np.int64, copy=False)
        centred = targets.reshape(-1, self.num_outputs) - np.array(self.target_mean)
        return (centred / self.target_std).astype(np.float32)

    def in_target_units(self, values: Tensor) -> Tensor:
        """Undoes regression's standardising, in float64."""
        if self.target_mean is None:
            return values
        mean = torch.tensor(self.target_mean, dtype=torch.float64)
        std = torch.tensor(self.target_std, dtype=torch.float64)
        return values.reshape(-1, self.num_outputs) * std + mean

    def in_torch_layout(self, prediction: Tensor, targets: Tensor) -> Tensor:
        """The prediction in the shape that torch's losses expect beside these targets."""
        if self.task in ("regression", "multilabel"):
            return prediction.reshape(targets.shape)  # (N,) against (N, 1) would broadcast to (N, N)
        if self.per_element:
            return prediction.movedim(self.class_dim, 1)
        return prediction


def prediction_of(output: Any) -> Tensor:
    """A model's output itself, the first of a tuple such as (logits, log_probabilities), or a dict's logits."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, dict):
        return output["logits"] if "logits" in output else next(iter(output.values()))
    return output[0]


class Normalize(nn.Module):
    """Raw inputs to what the model sees. A module, so that an exported model can carry it."""

    mean: Tensor
    scale: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.scales = spec.mean is not None
        self.limits = spec.low is not None
        self.flatten = spec.flatten
        shape = (-1, 1, 1) if spec.images else (-1,)
        self.register_buffer("mean", torch.tensor(spec.mean or 0.0).reshape(shape))
        self.register_buffer("scale", 1 / torch.tensor(spec.std or 1.0).reshape(shape))
        self.register_buffer("low", torch.tensor(spec.low or 0.0))
        self.register_buffer("high", torch.tensor(spec.high or 0.0))

    def forward(self, inputs: Any) -> Any:
        if self.scales:
            inputs = inputs.to(torch.float32, copy=True)
            if self.limits:
                inputs.clamp_min_(self.low).clamp_max_(self.high)
            inputs.sub_(self.mean).mul_(self.scale)
        if self.flatten:
            inputs = inputs.flatten(1)
        return inputs
