"""A module under torchrun."""

import copy
import inspect
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from plainloop.base import ranks
from plainloop.base.wrapper import Wrapper


class RankAveraged(Wrapper, DistributedDataParallel):
    """DistributedDataParallel, with each rank's gradient weighted by its share of the step's samples.

    So 17 samples here and 16 there give the gradient of all 33. `module` is the model itself.
    """

    inner_name = "module"

    def __init__(self, module: nn.Module, find_unused_parameters: bool) -> None:
        # DDP would overwrite the buffers in each forward pass, which breaks the backward pass of an earlier one on
        # the same batch. `run` shares them once a batch instead. torch 2.13 renamed the switch.
        arguments = inspect.signature(DistributedDataParallel).parameters
        switch = "forward_sync_buffers" if "forward_sync_buffers" in arguments else "broadcast_buffers"
        options: dict[str, Any] = {switch: False}
        DistributedDataParallel.__init__(self, module, find_unused_parameters=find_unused_parameters, **options)
        self.register_comm_hook(self, weighted_sum)
        self.rank_share = 1 / ranks.COUNT
        self.waits_for_step = False  # whether this batch only adds to the gradients, which a later one exchanges
        self.is_built = True

    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        with self.no_sync() if self.waits_for_step else nullcontext():
            return super().forward(*inputs, **keywords)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        return copy.deepcopy(self.module, memo)


def weighted_sum(module: RankAveraged, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer().mul_(module.rank_share)
    return dist.all_reduce(gradients, async_op=True).get_future().then(lambda summed: summed.value()[0])


def synchronise_batch_norm(module: nn.Module) -> None:
    """Only torch's own layers are replaced. A subclass may do more, as timm's do, which include the activation."""
    for name, layer in module.named_children():
        if type(layer) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            module.add_module(name, nn.SyncBatchNorm.convert_sync_batchnorm(layer))
        else:
            synchronise_batch_norm(layer)
