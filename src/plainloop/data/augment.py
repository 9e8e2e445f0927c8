"""Augmentation of whole batches on the device, with a separate random draw for each sample."""

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import one_hot, pad

from plainloop.base.errors import UserError
from plainloop.base.settings import NonNegative, Probability
from plainloop.data.spec import Spec


class Augment:
    """Works on raw pixels, so padding and erased rectangles are black."""

    def __init__(
        self,
        spec: Spec,
        crop_padding: NonNegativeInt = 0,
        flip: Probability = 0.0,
        erase: Probability = 0.0,
        mixup: NonNegative = 0.0,
        cutmix: NonNegative = 0.0,
    ) -> None:
        self.padding, self.flip, self.erase, self.mixup, self.cutmix = crop_padding, flip, erase, mixup, cutmix
        self.num_outputs = spec.num_outputs
        if self and spec.several_inputs:
            raise UserError("Augmentation needs one input tensor. Use augment=none, and transform in the Dataset.")
        if (crop_padding or flip or erase or cutmix) and not spec.images:
            raise UserError("Crop, flip, erase and cutmix need images. Use augment=none or augment=mixup.")
        if (mixup or cutmix) and (spec.task == "other" or spec.input_dtype == "int64"):
            raise UserError("Mixup and cutmix need inputs and targets that can be averaged. Use augment=none.")

    def __bool__(self) -> bool:
        return any((self.padding, self.flip, self.erase, self.mixup, self.cutmix))

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.padding:
            inputs = crop(inputs, self.padding)
        if self.flip:
            inputs = torch.where(_uniform(inputs) < self.flip, inputs.flip(-1), inputs)
        if self.erase:
            area = (0.02 + 0.31 * _uniform(inputs)) * (_uniform(inputs) < self.erase)
            inputs = inputs.masked_fill(_rectangles(inputs, area, aspect=3 ** (2 * _uniform(inputs) - 1)), 0)
        return self._mix(inputs, targets) if self.mixup or self.cutmix else (inputs, targets)

    def _mix(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Blend each sample with its neighbour in the shuffled batch, and the targets in the same proportion."""
        weight = _beta(inputs, self.mixup or self.cutmix)
        if self.cutmix:
            patch = _rectangles(inputs, _beta(inputs, self.cutmix), aspect=1).float()
            weight = torch.where(_uniform(inputs) < 0.5, weight, patch) if self.mixup else patch
        inputs = inputs.float()
        targets = targets if targets.is_floating_point() else one_hot(targets, self.num_outputs).float()
        share = weight.flatten(1).mean(1, keepdim=True)
        return inputs.lerp(inputs.roll(1, 0), weight), targets.lerp(targets.roll(1, 0), share)


def crop(images: Tensor, padding: int) -> Tensor:
    count, _, height, width = images.shape
    windows = pad(images, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)  # a view of every possible crop
    top, left = torch.randint(2 * padding + 1, (2, count), device=images.device)
    return windows[torch.arange(count, device=images.device), :, top, left]


def _uniform(inputs: Tensor) -> Tensor:
    """A number per sample, shaped to broadcast over it."""
    return torch.rand(len(inputs), *[1] * (inputs.ndim - 1), device=inputs.device)


def _beta(inputs: Tensor, alpha: float) -> Tensor:
    alphas = torch.full((len(inputs), *[1] * (inputs.ndim - 1)), alpha, device=inputs.device)
    return Beta(alphas, alphas, validate_args=False).sample()


def _rectangles(images: Tensor, area: Tensor, aspect: Tensor | float) -> Tensor:
    """A mask per image that covers the share `area` of it."""

    def span(size: int, share: Tensor) -> Tensor:
        length = (share.sqrt().clamp(max=1) * size).round()
        offsets = torch.arange(size, device=images.device) - (_uniform(images) * (size - length + 1)).floor()
        return (offsets >= 0) & (offsets < length)

    return span(images.shape[2], area * aspect).mT & span(images.shape[3], area / aspect)
