"""Score a model on a split: in eval mode, without gradients, in float32, every sample weighted equally."""

from itertools import chain, zip_longest

import torch
from torch import Tensor, nn

from plainloop.base import ranks
from plainloop.data.pipeline.batches import Batches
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
    ranks.share_buffers(model)
    scored = []
    for batch in batches:
        inputs, targets = batches.prepare(*device.move(batch))
        output = model(inputs)
        scored.append(
            (criterion(output, targets, inputs), len(targets), (prediction_of(output), targets) if keep else ())
        )
    in_turns = zip_longest(*ranks.gather(device.to_host(scored)))
    losses, sizes, kept = zip(*filter(None, chain.from_iterable(in_turns)))
    means = {name: sum(loss[name].item() * n for loss, n in zip(losses, sizes)) / sum(sizes) for name in losses[0]}
    return means, [batches.spec.in_target_units(torch.cat(column)) for column in zip(*kept)]


def evaluate(
    model: nn.Module, criterion: nn.Module, batches: Batches, device: Device, metrics: dict[str, Metric], prefix: str
) -> dict[str, float]:
    losses, outcome = run_split(model, criterion, batches, device, keep=bool(metrics))
    scores = losses | {name: float(metric(*outcome)) for name, metric in metrics.items()}
    return {prefix + name: value for name, value in scores.items()}
