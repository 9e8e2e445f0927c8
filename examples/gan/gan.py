"""A generative adversarial network (Goodfellow and others, 2014). It needs no labels.

python -m src.train --config-dir examples/gan/conf experiment=gan
"""

import math

import torch
from torch import nn
from torch.nn.functional import softplus


class Generator(nn.Sequential):
    def __init__(self, input_shape, noise_size, width):
        super().__init__(
            nn.Linear(noise_size, width),
            nn.LeakyReLU(0.2),
            nn.Linear(width, width),
            nn.LeakyReLU(0.2),
            nn.Linear(width, math.prod(input_shape)),
            nn.Sigmoid(),  # with data.normalize=false, pixels run from 0 to 1
            nn.Unflatten(1, input_shape),
        )
        self.noise_size = noise_size


class Discriminator(nn.Sequential):
    """Gives one logit for each image: high for real, low for generated."""

    def __init__(self, input_shape, width):
        super().__init__(
            nn.Flatten(),
            nn.Linear(math.prod(input_shape), width),
            nn.LeakyReLU(0.2),
            nn.Linear(width, width),
            nn.LeakyReLU(0.2),
            nn.Linear(width, 1),
        )


def fit(run, data, model, optimizer, device, discriminator, discriminator_optimizer):
    generator = model
    discriminator = run.add("discriminator", discriminator)
    discriminator_optimizer = run.add("discriminator_optimizer", discriminator_optimizer(discriminator.parameters()))
    scaler = device.scaler  # does nothing unless device.precision=fp16
    fixed_noise = torch.randn(1024, generator.noise_size, device=device.where)
    held_out = torch.cat([images for images, _ in data.val])

    for epoch in run.epochs():
        for real, _ in run.batches(data.train):
            noise = torch.randn(len(real), generator.noise_size, device=device.where)
            with device.autocast():
                fake = generator(noise)
                discriminator_loss = (
                    softplus(-discriminator(real)).mean() + softplus(discriminator(fake.detach())).mean()
                )
            discriminator_optimizer.zero_grad()
            scaler.scale(discriminator_loss).backward()
            scaler.step(discriminator_optimizer)

            with device.autocast():
                generator_loss = softplus(-discriminator(fake)).mean()
            optimizer.zero_grad()
            scaler.scale(generator_loss).backward()
            scaler.step(optimizer)
            scaler.update()
            run.log(generator_loss=generator_loss, discriminator_loss=discriminator_loss)

        with torch.no_grad():
            samples = generator(fixed_noise)
        run.log_images(samples=samples[:64])
        run.validate(generator, distance=energy_distance(samples, held_out[:1024]))


def energy_distance(first, second):
    """Near 0 only if both sets of images come from the same distribution (Székely and Rizzo)."""
    first = first.flatten(1).cpu()  # MPS has no pdist
    second = second.flatten(1).cpu()
    return 2 * torch.cdist(first, second).mean() - torch.pdist(first).mean() - torch.pdist(second).mean()
