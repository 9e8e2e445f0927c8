"""Sharpness-aware minimisation (Foret, Kleiner, Mobahi and Neyshabur, 2021).

Each step takes its gradient at the worst weights nearby, which leads training towards flat minima.

    python -m src.train --config-dir examples/sam/conf loop=sam
"""

import torch
from torch.nn.utils import get_total_norm


def fit(run, data, model, criterion, optimizer, scheduler, device, rho):
    scaler = device.scaler  # does nothing unless device.precision=fp16

    for epoch in run.epochs():
        model.train()
        for inputs, targets in run.batches(data.train):
            with device.autocast():
                loss = criterion(model(inputs), targets)
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            weights_before = climb(model, rho)

            with device.autocast():  # the same augmented batch, a second time
                nearby_loss = criterion(model(inputs), targets)
            optimizer.zero_grad()
            scaler.scale(nearby_loss).backward()
            go_back(weights_before)

            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            run.log(loss=loss, sharpness=nearby_loss - loss)
        run.validate(model)


@torch.no_grad()
def climb(model, rho):
    """Move the weights by `rho` along the gradient. Returns them as they were."""
    parameters = [parameter for parameter in model.parameters() if parameter.grad is not None]
    weights_before = {parameter: parameter.clone() for parameter in parameters}
    norm = get_total_norm([parameter.grad for parameter in parameters])
    for parameter in parameters:
        direction = parameter.grad / norm
        parameter += rho * direction.nan_to_num(0.0)  # at fp16, a gradient may have overflowed
    return weights_before


@torch.no_grad()
def go_back(weights_before):
    for parameter, weights in weights_before.items():
        parameter.copy_(weights)
