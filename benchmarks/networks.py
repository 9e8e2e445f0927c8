"""The peers' networks and their Dataset, in plain PyTorch."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.utils.data import Dataset


def mlp(*widths, regularised=False):
    layers = [nn.Flatten()]
    for before, after in pairwise(widths):
        between = [nn.BatchNorm1d(after), nn.ReLU(), nn.Dropout(0.2)] if regularised else [nn.ReLU()]
        layers += [nn.Linear(before, after), *between]
    return nn.Sequential(*layers, nn.Linear(widths[-1], 10))


def conv(before, after, size=3, stride=1):
    return [nn.Conv2d(before, after, size, stride, size // 2, bias=False), nn.BatchNorm2d(after)]


def cnn(side, *widths):
    blocks = [layer for pair in pairwise(widths) for layer in (*conv(*pair), nn.ReLU(), nn.MaxPool2d(2))]
    return nn.Sequential(*blocks, *mlp(widths[-1] * (side // 4) ** 2, 128))


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        self.main = nn.Sequential(*conv(before, after, 3, after // before), nn.ReLU(inplace=True), *conv(after, after))
        self.skip = nn.Identity() if before == after else nn.Sequential(*conv(before, after, 1, 2))

    def forward(self, x):
        return (self.main(x) + self.skip(x)).relu_()


def resnet20():
    blocks = [Residual(*pair) for pair in pairwise([16] * 4 + [32] * 3 + [64] * 3)]
    return nn.Sequential(*conv(3, 16), nn.ReLU(inplace=True), *blocks, nn.AdaptiveAvgPool2d(1), *mlp(64))


def recipe():
    first = nn.Conv2d(1, 24, 5), nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*first, nn.Conv2d(24, 32, 3), nn.MaxPool2d(2), nn.ReLU(), *mlp(800, 256))


def segmenter():
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 10, 3, padding=1))


class Computed(Dataset):
    """Each image is drawn from its own seed, which stands in for decoding a file."""

    def __init__(self, first, count):
        self.numbers = range(first, first + count)

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, index):
        number = self.numbers[index]
        return torch.from_numpy(np.random.default_rng(number).standard_normal((1, 28, 28), np.float32)), number % 10


NETWORKS = {
    "mlp": lambda: mlp(784, 256, 128),
    "regularised": lambda: mlp(784, 256, 128, regularised=True),
    "wide": lambda: mlp(784, 2048, 2048),
    "tiny": lambda: mlp(20, 64, 64),
    "cnn": lambda: cnn(28, 1, 32, 64),
    "small_cnn": lambda: cnn(32, 3, 16, 32),
    "resnet": resnet20,
    "recipe": recipe,
    "segmenter": segmenter,
}
