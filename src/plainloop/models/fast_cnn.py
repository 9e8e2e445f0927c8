"""A convolutional network that costs little: it shrinks the image fourfold before doing anything else."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import nn

from plainloop.base.errors import UserError
from plainloop.models.cnn import image_shape
from plainloop.models.mlp import MLP


class FastCNN(nn.Sequential):
    """As an nn.Sequential, it runs its layers in the order in which they are assigned."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channels: tuple[PositiveInt, PositiveInt] = (16, 32),
        hidden: Sequence[PositiveInt] = (128,),
    ) -> None:
        super().__init__()
        in_channels, height, width = image_shape("fast_cnn", input_shape)
        if min(height, width) < 16:
            raise UserError(f"model=fast_cnn needs images of at least 16x16, not {height}x{width}. Use model=cnn.")
        stem_channels, block_channels = channels

        self.stem = nn.Sequential(
            nn.Conv2d(in_channels, stem_channels, kernel_size=6, stride=2),
            nn.MaxPool2d(2),
            nn.BatchNorm2d(stem_channels),
            nn.ReLU(),
        )
        self.block = nn.Sequential(
            nn.Conv2d(stem_channels, block_channels, kernel_size=3, bias=False),
            nn.BatchNorm2d(block_channels),
            nn.ReLU(),
        )
        # Nothing is padded, so the stem leaves side // 4 - 1 pixels, and the block takes 2 more.
        feature_shape = (block_channels, height // 4 - 3, width // 4 - 3)
        self.classifier = MLP(feature_shape, num_outputs, hidden, batch_norm=True)
        self.to(memory_format=torch.channels_last)  # convolutions run faster in this layout
