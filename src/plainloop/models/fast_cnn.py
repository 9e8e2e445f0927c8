"""A convolutional network that costs little: it shrinks the image fourfold before doing anything else."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import nn

from plainloop.base.errors import UserError
from plainloop.models.cnn import image_shape
from plainloop.models.mlp import MLP


class FastCNN(nn.Sequential):
    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channels: tuple[PositiveInt, PositiveInt] = (16, 32),
        hidden: Sequence[PositiveInt] = (128,),
    ) -> None:
        super().__init__()
        (depth, height, width), (first, second) = image_shape("fast_cnn", input_shape), channels
        if min(height, width) < 16:
            raise UserError(f"model=fast_cnn needs images of at least 16x16, not {height}x{width}. Use model=cnn.")
        self.stem = nn.Sequential(nn.Conv2d(depth, first, 6, 2), nn.MaxPool2d(2), nn.BatchNorm2d(first), nn.ReLU())
        self.block = nn.Sequential(nn.Conv2d(first, second, 3, bias=False), nn.BatchNorm2d(second), nn.ReLU())
        self.classifier = MLP((second, height // 4 - 3, width // 4 - 3), num_outputs, hidden, batch_norm=True)
        self.to(memory_format=torch.channels_last)
