"""A torchvision or timm backbone with a new head."""

from collections.abc import Callable
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from plainloop.base.errors import UserError, optional, suggest
from plainloop.data.spec import Spec
from plainloop.losses import prediction_of
from plainloop.models.cnn import image_shape


def training_inputs(name: str) -> tuple[int, Any, Any]:
    """The image size, mean and deviation that the backbone was trained with. Nothing is downloaded."""
    if name.startswith("timm/"):
        timm = optional("timm", "timm")
        known = timm.list_pretrained()
        if name[5:] not in {*known, *(model.partition(".")[0] for model in known)}:
            raise UserError(f"model.name={name} is not a timm model. {suggest(name, [f'timm/{m}' for m in known])}")
        config = timm.get_pretrained_cfg(name[5:])
        return config.input_size[-1], config.mean, config.std
    from torchvision import models

    if name not in models.list_models(models):
        hint = suggest(name, models.list_models(models))
        raise UserError(f"model.name={name} is not a torchvision classifier; timm's start with timm/. {hint}")
    transforms = models.get_model_weights(name).DEFAULT.transforms()
    return transforms.crop_size[0], transforms.mean, transforms.std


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
        fresh: bool = True,
    ) -> None:
        super().__init__()
        if image_shape("pretrained", spec.input_shape)[0] not in (1, 3):
            raise UserError(f"model=pretrained takes grey or RGB images, not {spec.input_shape[0]} channels.")
        mean, std = (torch.tensor(values).view(3, 1, 1) for values in training_inputs(name)[1:])
        try:
            self.backbone, features = _backbone(name, weights and fresh)
        except (OSError, RuntimeError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"The weights of {name} could not be fetched: {cause}. Run once with a network.") from None
        self.backbone.requires_grad_(not freeze).to(memory_format=torch.channels_last)
        self.head = nn.Linear(features, spec.num_outputs)
        nn.init.zeros_(self.head.weight)  # a random head's first gradients would only damage the backbone
        self.input_size, self.freeze = input_size, freeze
        # Undo the data's normalisation and apply the backbone's. Grey images broadcast to three channels.
        data_mean, data_std = (
            torch.tensor(v).view(-1, 1, 1) / (spec.white or 1) for v in (spec.mean or 0.0, spec.std or 1.0)
        )
        self.register_buffer("scale", data_std / std, persistent=False)
        self.register_buffer("shift", (data_mean - mean) / std, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Takes images, or their `frozen_features`."""
        return self.head(self.features(inputs) if inputs.ndim == 4 else inputs)

    def features(self, images: Tensor) -> Tensor:
        if images.shape[-2:] != (self.input_size, self.input_size):
            images = nn.functional.interpolate(images, self.input_size, mode="bilinear")
        features = prediction_of(self.backbone(images * self.scale + self.shift))
        # The features' scale varies widely by backbone. Without it, one learning rate suits them all.
        return nn.functional.layer_norm(features, features.shape[-1:])

    @property
    def frozen_features(self) -> Callable[[Tensor], Tensor] | None:
        """What training cannot change, and so need compute only once for each image."""
        return self.features if self.freeze and type(self).forward is Pretrained.forward else None

    def train(self, mode: bool = True) -> "Pretrained":
        super().train(mode)
        self.backbone.train(mode and not self.freeze)  # frozen includes the batch-norm statistics
        return self


def _backbone(name: str, download: bool) -> tuple[nn.Module, int]:
    """The network without its classifier, and the number of features it then gives."""
    if name.startswith("timm/"):
        model = optional("timm", "timm").create_model(name[5:], pretrained=download, num_classes=0)
        return model, getattr(model, "head_hidden_size", model.num_features)
    from torchvision import models

    # Asked for with weights, these two change their input handling. It must be the same when a run reloads.
    same = {"transform_input": True, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    model = models.get_model(name, weights="DEFAULT" if download else None, **same)
    if name == "googlenet":
        model.aux_logits, model.aux1, model.aux2 = False, None, None
    path, last = [(path, m) for path, m in model.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)][-1]
    model.set_submodule(path, nn.Identity())
    return model, last.weight.shape[1]
