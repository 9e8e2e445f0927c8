"""A small convolutional network."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.settings import BelowOne
from plainloop.models.mlp import MLP


class CNN(nn.Module):
    """A block for each of `channels`, which halves the image's height and width, and then an MLP."""

    def __init__(
        self,
        input_shape: Sequence[int],
        num_outputs: int,
        channels: Sequence[PositiveInt] = (32, 64),
        convs_per_block: PositiveInt | list[PositiveInt] = 1,
        hidden: Sequence[PositiveInt] = (128,),
        dropout: BelowOne = 0.0,
    ) -> None:
        super().__init__()
        in_channels, height, width = image_shape("cnn", input_shape)
        if min(height, width) < 2 ** len(channels):
            raise UserError(f"model.channels={list(channels)} halves {height}x{width} images too often. Use fewer.")
        if isinstance(convs_per_block, int):
            convs_per_block = [convs_per_block] * len(channels)
        if len(convs_per_block) != len(channels):
            raise UserError(f"model.convs_per_block={convs_per_block} needs one number for each of model.channels.")

        layers = []
        for out_channels, num_convs in zip(channels, convs_per_block):
            layers += conv_block(in_channels, out_channels, num_convs)
            in_channels = out_channels
            height //= 2
            width //= 2
        self.blocks = nn.Sequential(*layers)
        self.classifier = MLP((in_channels, height, width), num_outputs, hidden, dropout=dropout)
        self.to(memory_format=torch.channels_last)  # convolutions run faster in this layout

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(images)
        return self.classifier(features)


def conv_block(in_channels: int, out_channels: int, num_convs: int) -> list[nn.Module]:
    layers = conv_norm(in_channels, out_channels)
    for _ in range(num_convs - 1):
        layers.append(nn.ReLU(inplace=True))
        layers += conv_norm(out_channels, out_channels)
    # ReLU and max-pool commute. Pooling first leaves ReLU a quarter of the work.
    layers.append(nn.MaxPool2d(2))
    layers.append(nn.ReLU())
    return layers


def conv_norm(in_channels: int, out_channels: int, stride: int = 1) -> list[nn.Module]:
    """The convolution has no bias, because batch norm would subtract it again."""
    return [
        nn.Conv2d(in_channels, out_channels, kernel_size=3, stride=stride, padding=1, bias=False),
        nn.BatchNorm2d(out_channels),
    ]


def image_shape(model: str, input_shape: Sequence[int]) -> Sequence[int]:
    """`input_shape` as (channels, height, width), or an error that names the `model` if the data is not images."""
    if len(input_shape) != 3:
        raise UserError(f"model={model} needs images, but a sample has the shape {tuple(input_shape)}. Use model=mlp.")
    return input_shape
