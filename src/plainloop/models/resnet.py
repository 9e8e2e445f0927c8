"""The CIFAR family of residual networks (He, Zhang, Ren and Sun, 2015)."""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.models.cnn import conv_norm, image_shape


class Block(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.residual = nn.Sequential(
            *conv_norm(in_channels, out_channels, stride),
            nn.ReLU(inplace=True),
            *conv_norm(out_channels, out_channels),
        )
        if stride == 1:
            self.shortcut = nn.Sequential()  # with no layers, it returns its input
        else:
            self.shortcut = nn.Sequential(
                nn.Conv2d(in_channels, out_channels, kernel_size=1, bias=False),
                nn.BatchNorm2d(out_channels),
            )

    def forward(self, x: Tensor) -> Tensor:
        skipped = x
        if self.stride != 1:
            # Subsample first: oneDNN's strided 1x1 convolution corrupts memory when it has few channels.
            skipped = nn.functional.avg_pool2d(x, kernel_size=1, stride=self.stride)
        out = self.residual(x) + self.shortcut(skipped)
        return out.relu_()


class ResNet(nn.Sequential):
    """As an nn.Sequential, it runs its layers in the order in which they are assigned."""

    def __init__(self, input_shape: Sequence[int], num_outputs: int, depth: int = 20, width: PositiveInt = 16) -> None:
        super().__init__()
        if depth < 8 or depth % 6 != 2:
            raise UserError(f"model.depth={depth} is not 6n + 2. Use 8, 14, 20, 32, 44, 56 or 110.")
        num_blocks = (depth - 2) // 6  # depth counts the stem, the head, and two convolutions a block in three stages
        in_channels, _, _ = image_shape("resnet", input_shape)

        self.stem = nn.Sequential(*conv_norm(in_channels, width), nn.ReLU(inplace=True))
        self.stage1 = make_stage(width, width, num_blocks, stride=1)
        self.stage2 = make_stage(width, 2 * width, num_blocks, stride=2)
        self.stage3 = make_stage(2 * width, 4 * width, num_blocks, stride=2)
        self.pool = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        self.head = nn.Linear(4 * width, num_outputs)

        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        self.to(memory_format=torch.channels_last)  # convolutions run faster in this layout


def make_stage(in_channels: int, out_channels: int, num_blocks: int, stride: int) -> nn.Sequential:
    blocks = [Block(in_channels, out_channels, stride)]
    for _ in range(num_blocks - 1):
        blocks.append(Block(out_channels, out_channels, stride=1))
    return nn.Sequential(*blocks)
