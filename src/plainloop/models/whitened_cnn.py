"""A convolutional network that learns in few epochs, after the ideas of airbench (Jordan, 2024)."""

import math
from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError
from plainloop.models.cnn import image_shape

LOGIT_SCALE = 1 / 12  # so that the head, which AdamW trains, can share the convolutions' high rate


class WhitenedCNN(nn.Module):
    """Three stages, each of which halves the image, and then the mean of each channel."""

    def __init__(self, input_shape: Sequence[int], num_outputs: int, width: PositiveInt = 32) -> None:
        super().__init__()
        in_channels, height, image_width = image_shape("whitened_cnn", input_shape)
        side = min(height, image_width) - 1  # whitening takes a pixel
        if side < 1:
            raise UserError(f"model=whitened_cnn cannot take {height}x{image_width} images. Use model=mlp.")
        self.whiten = Whiten(in_channels)
        self.stages = nn.Sequential(
            Layer(self.whiten.num_channels, width, pools=side >= 2),
            Layer(width, 3 * width, pools=side >= 4),
            Residual(3 * width),
            Layer(3 * width, 4 * width, pools=side >= 8),
            Residual(4 * width),
        )
        self.head = nn.Linear(4 * width, num_outputs)
        self.to(memory_format=torch.channels_last)  # convolutions run faster in this layout

    def forward(self, images: Tensor) -> Tensor:
        features = self.stages(self.whiten(images))
        return LOGIT_SCALE * self.head(features.mean(dim=(2, 3)))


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
        return torch.cat([white, -white], dim=1).relu()  # with both signs, ReLU loses nothing


def cosine_basis(size: int) -> Tensor:
    """Row k is a cosine with k half waves, of length 1."""
    half_waves = torch.arange(size)[:, None]
    places = (torch.arange(size) + 0.5) / size
    return nn.functional.normalize(torch.cos(math.pi * half_waves * places), dim=1)


class Layer(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, pools: bool = False) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=3, padding=1, bias=False)
        nn.init.dirac_(
            self.conv.weight[:in_channels]
        )  # it starts by passing its inputs on; further channels are random
        self.pool = nn.MaxPool2d(2) if pools else nn.Identity()
        self.norm = nn.BatchNorm2d(out_channels)

    def forward(self, features: Tensor) -> Tensor:
        return self.norm(self.pool(self.conv(features))).relu()


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layer1 = Layer(channels, channels)
        self.layer2 = Layer(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.layer2(self.layer1(features))
