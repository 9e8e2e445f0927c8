"""A convolutional network that learns in few epochs, after the ideas of airbench (Jordan, 2024)."""

import math
from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.models.cnn import image_shape

LOGIT_SCALE = 1 / 8  # so that the head, which AdamW trains, can share the convolutions' high rate


class WhitenedCNN(nn.Module):
    """Three blocks, each of which halves the image, and then the strongest response of each channel."""

    def __init__(self, input_shape: Sequence[int], num_outputs: int, width: PositiveInt = 32) -> None:
        super().__init__()
        in_channels, height, image_width = image_shape("whitened_cnn", input_shape)
        side = min(height, image_width) - 1  # whitening takes a pixel
        if side < 1:
            raise UserError(f"model=whitened_cnn cannot take {height}x{image_width} images. Use model=mlp.")
        self.whiten = Whiten(in_channels)

        blocks = []
        in_channels = self.whiten.num_channels
        for out_channels in (width, 3 * width, 4 * width):
            blocks.append(make_block(in_channels, out_channels, pools=side >= 2))
            in_channels = out_channels
            side //= 2
        self.blocks = nn.Sequential(*blocks)
        self.head = nn.Linear(in_channels, num_outputs)
        self.to(memory_format=torch.channels_last)  # convolutions run faster in this layout

    def forward(self, images: Tensor) -> Tensor:
        features = self.blocks(self.whiten(images))
        return LOGIT_SCALE * self.head(features.amax(dim=(2, 3)))


class Whiten(nn.Module):
    """Neighbouring pixels and colours are nearly equal, which hides their differences from the first layer.

    In a cosine basis, the values of a 2x2 patch are nearly uncorrelated. Batch norm then gives each the same variance.
    """

    filters: Tensor

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        patches = torch.kron(cosine_basis(2), cosine_basis(2))
        filters = torch.kron(cosine_basis(in_channels), patches)
        self.register_buffer("filters", filters.reshape(-1, in_channels, 2, 2))
        self.norm = nn.BatchNorm2d(len(filters), eps=1e-3, affine=False)
        self.num_channels = 2 * len(filters)

    def forward(self, images: Tensor) -> Tensor:
        white = self.norm(nn.functional.conv2d(images, self.filters))
        return nn.functional.gelu(torch.cat([white, -white], dim=1))  # with both signs, GELU loses nothing


def cosine_basis(size: int) -> Tensor:
    """Row k is a cosine with k half waves, of length 1."""
    half_waves = torch.arange(size)[:, None]
    places = (torch.arange(size) + 0.5) / size
    return nn.functional.normalize(torch.cos(math.pi * half_waves * places), dim=1)


def make_block(in_channels: int, out_channels: int, pools: bool) -> nn.Sequential:
    return nn.Sequential(
        identity_conv(in_channels, out_channels),
        nn.MaxPool2d(2) if pools else nn.Identity(),
        shifting_norm(out_channels),
        nn.GELU(),
        identity_conv(out_channels, out_channels),
        shifting_norm(out_channels),
        nn.GELU(),
    )


def identity_conv(in_channels: int, out_channels: int) -> nn.Conv2d:
    """It starts by passing its inputs on. Any further output channels start at random."""
    conv = nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1, bias=False)
    nn.init.dirac_(conv.weight[:in_channels])
    return conv


def shifting_norm(channels: int) -> nn.BatchNorm2d:
    """Batch norm that learns only a shift. The next layer can learn any scale."""
    norm = nn.BatchNorm2d(channels)
    norm.weight.requires_grad_(False)
    return norm
