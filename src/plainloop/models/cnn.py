"""A small convolutional network."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.base.settings import BelowOne
from plainloop.models.mlp import MLP


def image_shape(model: str, input_shape: Sequence[int]) -> Sequence[int]:
    if len(input_shape) != 3:
        raise UserError(f"model={model} needs images, but a sample has the shape {tuple(input_shape)}. Use model=mlp.")
    return input_shape


def conv_norm(channels_in: int, channels_out: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(channels_in, channels_out, 3, stride, padding=1, bias=False), nn.BatchNorm2d(channels_out)]


class CNN(nn.Module):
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
        depth, height, width = image_shape("cnn", input_shape)
        if min(height, width) < 2 ** len(channels):
            raise UserError(f"model.channels={list(channels)} halves {height}x{width} images too often. Use fewer.")
        self.blocks = nn.Sequential()
        convs = [convs_per_block] * len(channels) if isinstance(convs_per_block, int) else convs_per_block
        if len(convs) != len(channels):
            raise UserError(f"model.convs_per_block={convs} needs one number for each of model.channels.")
        for size, count in zip(channels, convs):
            for _ in range(count - 1):
                self.blocks.extend(nn.Sequential(*conv_norm(depth, size), nn.ReLU(inplace=True)))
                depth = size
            # ReLU and max-pool commute. Pooling first leaves ReLU a quarter of the work.
            self.blocks.extend(nn.Sequential(*conv_norm(depth, size), nn.MaxPool2d(2), nn.ReLU()))
            depth, height, width = size, height // 2, width // 2
        self.classifier = MLP((depth, height, width), num_outputs, hidden, dropout=dropout)
        self.to(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.blocks(images))
