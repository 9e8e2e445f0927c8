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

        def linear(fan_in: int, fan_out: int) -> nn.Linear:
            layer = nn.Linear(fan_in, fan_out)
            if init != "default":
                std = {"normal": init_std, "xavier": (2 / (fan_in + fan_out)) ** 0.5, "kaiming": (2 / fan_in) ** 0.5}
                nn.init.normal_(layer.weight, std=std[init])
                nn.init.zeros_(layer.bias)
            return layer

        # Layers have names, so that turning dropout on does not renumber the weights in a checkpoint.
        self.flatten = nn.Flatten()
        if input_dropout:
            self.input_dropout = nn.Dropout(input_dropout)
        width = math.prod(input_shape)
        for i, size in enumerate(hidden, 1):
            self.add_module(f"linear{i}", linear(width, size))
            if batch_norm:
                settings = batch_norm_eps, batch_norm_momentum, batch_norm_affine, batch_norm_track_running_stats
                self.add_module(f"norm{i}", nn.BatchNorm1d(size, *settings))
            self.add_module(f"activation{i}", ACTIVATIONS[activation]())
            if dropout:
                self.add_module(f"dropout{i}", nn.Dropout(dropout))
            width = size
        self.head = linear(width, num_outputs)
