"""A multilayer perceptron. It returns logits: the loss applies the softmax."""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import PositiveInt
from torch import nn

from plainloop.base.settings import BelowOne, Positive, Probability

ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
}


class MLP(nn.Sequential):
    """As an nn.Sequential, it runs its layers in the order in which they are added."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        hidden: Sequence[PositiveInt] = (256, 128),
        activation: Literal["relu", "leaky_relu", "gelu", "silu", "elu", "tanh", "sigmoid"] = "relu",
        init: Literal["default", "normal", "xavier", "kaiming"] = "default",
        init_std: Positive = 0.1,
        dropout: BelowOne = 0.0,
        input_dropout: BelowOne = 0.0,
        batch_norm: bool = False,
        batch_norm_eps: Positive = 1e-5,
        batch_norm_momentum: Probability | None = 0.1,
        batch_norm_affine: bool = True,
        batch_norm_track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        # Layers have names, so that turning dropout on does not renumber the weights in a checkpoint.
        self.flatten = nn.Flatten()
        if input_dropout:
            self.input_dropout = nn.Dropout(input_dropout)

        in_features = math.prod(input_shape)
        for i, out_features in enumerate(hidden, start=1):
            self.add_module(f"linear{i}", make_linear(in_features, out_features, init, init_std))
            if batch_norm:
                norm = nn.BatchNorm1d(
                    out_features,
                    eps=batch_norm_eps,
                    momentum=batch_norm_momentum,
                    affine=batch_norm_affine,
                    track_running_stats=batch_norm_track_running_stats,
                )
                self.add_module(f"norm{i}", norm)
            self.add_module(f"activation{i}", ACTIVATIONS[activation]())
            if dropout:
                self.add_module(f"dropout{i}", nn.Dropout(dropout))
            in_features = out_features
        self.head = make_linear(in_features, num_outputs, init, init_std)


def make_linear(in_features: int, out_features: int, init: str, init_std: float) -> nn.Linear:
    layer = nn.Linear(in_features, out_features)
    if init == "default":
        return layer
    std_by_init = {
        "normal": init_std,
        "xavier": (2 / (in_features + out_features)) ** 0.5,
        "kaiming": (2 / in_features) ** 0.5,
    }
    nn.init.normal_(layer.weight, std=std_by_init[init])
    nn.init.zeros_(layer.bias)
    return layer
