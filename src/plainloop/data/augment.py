"""Augmentation of whole batches on the device, with a separate random draw for each sample."""

import torch
from pydantic import NonNegativeInt
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import one_hot, pad

from plainloop.base.errors import UserError
from plainloop.base.nested import to_device
from plainloop.base.settings import NonNegative, Probability
from plainloop.data.spec import Spec


class Augment:
    """Works on raw pixels, so padding and erased rectangles are black. A mask moves with its image."""

    def __init__(
        self,
        spec: Spec,
        crop_padding: NonNegativeInt = 0,
        flip: Probability = 0.0,
        erase: Probability = 0.0,
        mixup: NonNegative = 0.0,
        cutmix: NonNegative = 0.0,
        reflect: bool = False,
    ) -> None:
        self.spec = spec
        self.crop_padding = crop_padding
        self.reflect = reflect
        self.flip = flip
        self.erase = erase
        self.mixup = mixup
        self.cutmix = cutmix

        if self and spec.several_inputs:
            raise UserError("Augmentation needs one input tensor. Use augment=none, and transform in the Dataset.")
        if (crop_padding or flip or erase or cutmix) and not spec.images:
            raise UserError("Crop, flip, erase and cutmix need images. Use augment=none or augment=mixup.")
        if (mixup or cutmix) and (spec.task == "other" or spec.per_element or spec.input_dtype == "int64"):
            raise UserError("Mixup and cutmix need inputs and targets that can be averaged. Use augment=none.")
        if reflect and crop_padding and crop_padding >= min(spec.input_shape[1:]):
            raise UserError(f"The images are too small to reflect {crop_padding} pixels. Lower augment.crop_padding.")
        if (crop_padding or flip) and has_immovable_masks(spec):
            raise UserError(
                f"Crop and flip cannot move targets of shape {tuple(spec.target_shape)} with images of shape "
                f"{tuple(spec.input_shape)}. Give masks that end in the images' height and width, or use augment=none."
            )

    def __bool__(self) -> bool:
        return any((self.crop_padding, self.flip, self.erase, self.mixup, self.cutmix))

    def __call__(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.crop_padding:
            inputs, targets = self._crop(inputs, targets)
        if self.flip:
            inputs, targets = self._flip(inputs, targets)
        if self.erase:
            inputs = self._erase(inputs)
        if self.mixup or self.cutmix:
            inputs, targets = self._mix(inputs, targets)
        return inputs, targets

    def _crop(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        top, left = torch.randint(2 * self.crop_padding + 1, (2, len(images)), device=images.device)
        if self.spec.has_masks:
            fill = self.spec.ignore_index if self.spec.per_element else 0  # padding has no class
            masks = self._shift(as_images(targets, images), top, left, fill)
            targets = masks.reshape(targets.shape)
        return self._shift(images, top, left, fill=0), targets

    def _shift(self, images: Tensor, top: Tensor, left: Tensor, fill: int) -> Tensor:
        count, _, height, width = images.shape
        margins = [self.crop_padding] * 4
        if self.reflect:
            padded = pad(images, margins, mode="reflect")
        else:
            padded = pad(images, margins, value=fill)
        windows = padded.unfold(2, height, 1).unfold(3, width, 1)  # a view of every possible crop
        return windows[torch.arange(count, device=images.device), :, top, left]

    def _flip(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        chosen = uniform(images) < self.flip
        if self.spec.has_masks:
            masks = as_images(targets, images)
            targets = torch.where(chosen, masks.flip(-1), masks).reshape(targets.shape)
        return torch.where(chosen, images.flip(-1), images), targets

    def _erase(self, images: Tensor) -> Tensor:
        area = 0.02 + 0.31 * uniform(images)
        chosen = uniform(images) < self.erase
        aspect = 3 ** (2 * uniform(images) - 1)  # from 1/3 to 3
        return images.masked_fill(rectangles(images, area, aspect) & chosen, 0)

    def _mix(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Blend each sample with its neighbour in the shuffled batch, and the targets in the same proportion."""
        weight = beta(inputs, self.mixup or self.cutmix)
        if self.cutmix:
            patch = rectangles(inputs, area=beta(inputs, self.cutmix), aspect=1).float()
            if self.mixup:
                weight = torch.where(uniform(inputs) < 0.5, weight, patch)
            else:
                weight = patch

        if self.spec.has_masks:
            targets = blend(as_images(targets, inputs), weight).reshape(targets.shape)
        else:
            if not targets.is_floating_point():
                targets = one_hot(targets, self.spec.num_outputs).float()
            targets = blend(targets, weight.flatten(1).mean(1, keepdim=True))
        return blend(inputs.float(), weight), targets


def has_immovable_masks(spec: Spec) -> bool:
    """Masks of another size than their images, or with their channels last."""
    if spec.has_masks or len(spec.target_shape) < 2:
        return False
    return spec.per_element or spec.target_shape[:2] == spec.input_shape[1:]


def as_images(masks: Tensor, images: Tensor) -> Tensor:
    count, _, height, width = images.shape
    return masks.reshape(count, -1, height, width)


def blend(values: Tensor, weight: Tensor) -> Tensor:
    return values.lerp(values.roll(1, 0), weight)


def per_sample_shape(inputs: Tensor) -> list[int]:
    """The shape of a number for each sample that broadcasts over that sample, such as (N, 1, 1, 1)."""
    return [len(inputs)] + [1] * (inputs.ndim - 1)


def uniform(inputs: Tensor) -> Tensor:
    return torch.rand(per_sample_shape(inputs), device=inputs.device)


def beta(inputs: Tensor, alpha: float) -> Tensor:
    """Drawn on the CPU, because MPS cannot do so in every version of torch."""
    alphas = torch.full(per_sample_shape(inputs), alpha)
    return to_device(Beta(alphas, alphas, validate_args=False).sample(), inputs.device)


def rectangles(images: Tensor, area: Tensor, aspect: Tensor | float) -> Tensor:
    """For each image, true inside a random rectangle that covers the share `area` of it."""
    _, _, height, width = images.shape
    rows = stretches(images, height, (area * aspect).sqrt())
    columns = stretches(images, width, (area / aspect).sqrt())
    return rows.mT & columns


def stretches(images: Tensor, size: int, share: Tensor) -> Tensor:
    """For each image, true along a random stretch that covers `share` of `size` positions."""
    length = (share.clamp(max=1) * size).round()
    start = (uniform(images) * (size - length + 1)).floor()
    positions = torch.arange(size, device=images.device)
    return (positions >= start) & (positions < start + length)
