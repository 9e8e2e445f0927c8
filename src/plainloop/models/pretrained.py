"""A torchvision or timm backbone with a new head."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError, optional, suggest
from plainloop.data.spec import Spec, prediction_of
from plainloop.models.cnn import image_shape

TIMM_PREFIX = "timm/"


class Pretrained(nn.Module):
    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        spec: Spec,
        name: str,
        input_size: PositiveInt,
        freeze: bool = True,
        weights: bool = True,
        precompute: bool = True,
        fresh: bool = True,  # False when a checkpoint is about to replace the weights, so none need be downloaded
    ) -> None:
        super().__init__()
        channels, _, _ = image_shape("pretrained", spec.input_shape)
        if channels not in (1, 3):
            raise UserError(f"model=pretrained takes grey or RGB images, not {channels} channels.")
        trained_on = training_inputs(name)
        self.input_size = input_size
        self.freeze = freeze
        self.precompute = precompute

        backbone = load_backbone(name, download=weights and fresh)
        self.backbone = backbone.network
        self.backbone.requires_grad_(not freeze)
        self.backbone.to(memory_format=torch.channels_last)  # convolutions run faster in this layout
        self.head = nn.Linear(backbone.num_features, spec.num_outputs)
        nn.init.zeros_(self.head.weight)  # a random head's first gradients would only damage the backbone

        # Undo the data's normalisation and apply the backbone's, which is for pixels from 0 to 1.
        # Grey images broadcast to three channels.
        white = spec.white or 1
        data_mean = per_channel(spec.mean or [0.0]) / white
        data_std = per_channel(spec.std or [1.0]) / white
        backbone_mean = per_channel(trained_on.mean)
        backbone_std = per_channel(trained_on.std)
        self.register_buffer("scale", data_std / backbone_std, persistent=False)
        self.register_buffer("shift", (data_mean - backbone_mean) / backbone_std, persistent=False)
        self.train()  # puts a frozen backbone in eval mode

    def forward(self, inputs: Tensor) -> Tensor:
        """Takes images, or their `frozen_features`."""
        are_images = inputs.ndim == 4
        if are_images:
            inputs = self.features(inputs)
        return self.head(inputs)

    def features(self, images: Tensor) -> Tensor:
        if images.shape[-2:] != (self.input_size, self.input_size):
            images = nn.functional.interpolate(images, self.input_size, mode="bilinear")
        images = images * self.scale + self.shift
        features = prediction_of(self.backbone(images))
        # The features' scale varies widely by backbone. Without it, one learning rate suits them all.
        return nn.functional.layer_norm(features, features.shape[-1:])

    @property
    def frozen_features(self) -> Callable[[Tensor], Tensor] | None:
        """What training cannot change, and so need compute only once for each image."""
        if not self.freeze or not self.precompute:
            return None
        if type(self).forward is not Pretrained.forward:  # a subclass's own forward may need the images
            return None
        return self.features

    def train(self, mode: bool = True) -> "Pretrained":
        super().train(mode)
        if self.freeze:
            self.backbone.eval()  # frozen includes the batch-norm statistics
        return self


def per_channel(values: Sequence[float]) -> Tensor:
    """In a shape that broadcasts over (channels, height, width)."""
    return torch.tensor(values).view(-1, 1, 1)


class TrainingInputs(NamedTuple):
    size: int  # pixels a side
    mean: Sequence[float]
    std: Sequence[float]


def training_inputs(name: str) -> TrainingInputs:
    """The image size, mean and deviation that the backbone was trained with. Nothing is downloaded."""
    if name.startswith(TIMM_PREFIX):
        return _timm_inputs(name)
    return _torchvision_inputs(name)


def _timm_inputs(name: str) -> TrainingInputs:
    timm = optional("timm", extra="timm")
    timm_name = name.removeprefix(TIMM_PREFIX)
    tagged_names = timm.list_pretrained()  # such as resnet18.a1_in1k, whose tag may be left out
    architectures = {tagged.split(".")[0] for tagged in tagged_names}
    if timm_name not in tagged_names and timm_name not in architectures:
        hint = suggest(name, [TIMM_PREFIX + tagged for tagged in tagged_names])
        raise UserError(f"model.name={name} is not a timm model. {hint}")
    config = timm.get_pretrained_cfg(timm_name)
    return TrainingInputs(size=config.input_size[-1], mean=config.mean, std=config.std)


def _torchvision_inputs(name: str) -> TrainingInputs:
    from torchvision import models

    classifiers = models.list_models(module=models)  # without the detection and video models of its submodules
    if name not in classifiers:
        hint = suggest(name, classifiers)
        raise UserError(f"model.name={name} is not a torchvision classifier; timm's start with timm/. {hint}")
    transforms = models.get_model_weights(name).DEFAULT.transforms()
    return TrainingInputs(size=transforms.crop_size[0], mean=transforms.mean, std=transforms.std)


@dataclass
class Backbone:
    network: nn.Module  # without its classifier
    num_features: int


def load_backbone(name: str, download: bool) -> Backbone:
    try:
        if name.startswith(TIMM_PREFIX):
            return _timm_backbone(name, download)
        return _torchvision_backbone(name, download)
    except (OSError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"The weights of {name} could not be fetched: {cause}. Run once with a network.") from None


def _timm_backbone(name: str, download: bool) -> Backbone:
    timm = optional("timm", extra="timm")
    network = timm.create_model(name.removeprefix(TIMM_PREFIX), pretrained=download, num_classes=0)
    num_features = getattr(network, "head_hidden_size", network.num_features)  # some heads keep a hidden layer
    return Backbone(network, num_features)


def _torchvision_backbone(name: str, download: bool) -> Backbone:
    from torchvision import models

    options = {}
    if name in ("googlenet", "inception_v3"):
        # Asked for with weights, these two change their input handling. It must be the same when a run reloads.
        options = {"transform_input": True, "init_weights": False}
    network = models.get_model(name, weights="DEFAULT" if download else None, **options)
    if name == "googlenet":  # likewise, with weights it drops its auxiliary classifiers
        network.aux_logits = False
        network.aux1 = None
        network.aux2 = None

    # The classifier is the last of these layers. SqueezeNet's is a convolution.
    layers = [(path, layer) for path, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    classifier_path, classifier = layers[-1]
    network.set_submodule(classifier_path, nn.Identity())
    return Backbone(network, num_features=classifier.weight.shape[1])
