"""Score a model on a split: in eval mode, without gradients, in float32, every sample weighted equally."""

from collections import defaultdict

import torch
from torch import Tensor, nn

from plainloop.data.batches import Batches
from plainloop.device import Device
from plainloop.losses import prediction_of
from plainloop.metrics import Metric


@torch.no_grad()
def run_split(
    model: nn.Module, criterion: nn.Module, batches: Batches, device: Device, keep: bool
) -> tuple[dict[str, float], list[Tensor]]:
    """The mean of each loss and, with `keep`, all predictions and targets in the target's own units."""
    model.eval()
    criterion.eval()
    totals: dict[str, list[Tensor]] = defaultdict(list)
    kept, samples = [], 0
    for batch in batches:
        inputs, targets = batches.prepare(*device.move(batch))
        output = model(inputs)
        for name, loss in criterion(output, targets, inputs).items():
            totals[name].append(loss * len(targets))
        samples += len(targets)
        if keep:
            kept.append((prediction_of(output), targets))
    means = {name: torch.stack(values).cpu().double().sum().item() / samples for name, values in totals.items()}
    if not keep:
        return means, []
    return means, [batches.spec.in_target_units(torch.cat(column).cpu()) for column in zip(*kept)]


def evaluate(
    model: nn.Module, criterion: nn.Module, batches: Batches, device: Device, metrics: dict[str, Metric], prefix: str
) -> dict[str, float]:
    losses, outcome = run_split(model, criterion, batches, device, keep=bool(metrics))
    scores = losses | {name: float(metric(*outcome)) for name, metric in metrics.items()}
    return {prefix + name: value for name, value in scores.items()}
