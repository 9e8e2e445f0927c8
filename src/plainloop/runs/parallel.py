"""A module under torchrun."""

import copy
import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from plainloop.base import ranks


class RankAveraged(DistributedDataParallel):
    """DistributedDataParallel, with each rank's gradient weighted by its share of the batch.

    So 17 samples here and 16 there give the gradient of all 33. `module` is the model itself.
    """

    def __init__(self, module: nn.Module, find_unused_parameters: bool = False) -> None:
        # DDP would overwrite the buffers in each forward pass, which breaks the backward pass of an earlier one on
        # the same batch. `run` shares them once a batch instead. torch 2.13 renamed the switch.
        arguments = inspect.signature(DistributedDataParallel).parameters
        switch = "forward_sync_buffers" if "forward_sync_buffers" in arguments else "broadcast_buffers"
        options: dict[str, Any] = {switch: False}
        super().__init__(module, find_unused_parameters=find_unused_parameters, **options)
        self.rank_share = 1 / ranks.COUNT
        self.register_comm_hook(self, weighted_sum)

    def __getattr__(self, name: str) -> Any:
        """`model.head` works as it does in one process."""
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name == "module" or name.startswith("_"):
                raise
            return getattr(self.module, name)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        return copy.deepcopy(self.module, memo)


def weighted_sum(module: RankAveraged, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer().mul_(module.rank_share)
    return dist.all_reduce(gradients, async_op=True).get_future().then(lambda summed: summed.value()[0])
