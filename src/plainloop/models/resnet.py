"""The CIFAR family of residual networks (He, Zhang, Ren and Sun, 2015)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.models.cnn import conv_norm, image_shape


class Block(nn.Module):
    def __init__(self, channels_in: int, channels_out: int, stride: int) -> None:
        super().__init__()
        first, second = conv_norm(channels_in, channels_out, stride), conv_norm(channels_out, channels_out)
        self.residual = nn.Sequential(*first, nn.ReLU(inplace=True), *second)
        self.shortcut, self.stride = nn.Sequential(), stride
        if stride != 1:
            self.shortcut.append(nn.Conv2d(channels_in, channels_out, 1, bias=False))
            self.shortcut.append(nn.BatchNorm2d(channels_out))

    def forward(self, x: Tensor) -> Tensor:
        # Subsample first: oneDNN's strided 1x1 convolution corrupts memory when it has few channels.
        skipped = nn.functional.avg_pool2d(x, 1, self.stride) if self.stride != 1 else x
        return (self.residual(x) + self.shortcut(skipped)).relu_()


class ResNet(nn.Sequential):
    def __init__(self, input_shape: Sequence[int], num_outputs: int, depth: int = 20, width: PositiveInt = 16) -> None:
        super().__init__()
        if depth < 8 or depth % 6 != 2:
            raise UserError(f"model.depth={depth} is not 6n + 2. Use 8, 14, 20, 32, 44, 56 or 110.")
        self.stem = nn.Sequential(*conv_norm(image_shape("resnet", input_shape)[0], width), nn.ReLU(inplace=True))
        for stage, (channels_in, channels) in enumerate(
            [(width, width), (width, 2 * width), (2 * width, 4 * width)], 1
        ):
            rest = [Block(channels, channels, 1) for _ in range(depth // 6 - 1)]
            self.add_module(
                f"stage{stage}", nn.Sequential(Block(channels_in, channels, channels // channels_in), *rest)
            )
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(4 * width, num_outputs)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=torch.channels_last)
