"""A module under torchrun."""

import copy
import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from plainloop.base import ranks
from plainloop.base.wrapper import Wrapper


class RankAveraged(Wrapper, DistributedDataParallel):
    """DistributedDataParallel, with each rank's gradient weighted by its share of the batch.

    So 17 samples here and 16 there give the gradient of all 33. `module` is the model itself.
    """

    inner_name = "module"

    def __init__(self, module: nn.Module, find_unused_parameters: bool = False) -> None:
        self.is_built = False
        # DDP would overwrite the buffers in each forward pass, which breaks the backward pass of an earlier one on
        # the same batch. `run` shares them once a batch instead. torch 2.13 renamed the switch.
        arguments = inspect.signature(DistributedDataParallel).parameters
        switch = "forward_sync_buffers" if "forward_sync_buffers" in arguments else "broadcast_buffers"
        options: dict[str, Any] = {switch: False}
        DistributedDataParallel.__init__(self, module, find_unused_parameters=find_unused_parameters, **options)
        self.register_comm_hook(self, weighted_sum)
        self.rank_share = 1 / ranks.COUNT
        self.averaged = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.is_built = True

    def allow_for_frozen_parameters(self) -> None:
        """DDP waits for the gradient of each parameter that it began with, unless it is told to look for unused ones.

        That slows each step, so it is turned on only once the loop has frozen something.
        """
        frozen = [parameter for parameter in self.averaged if not parameter.requires_grad]
        if self.find_unused_parameters or not frozen:
            return
        for parameter in frozen:
            parameter.requires_grad_(True)  # so that it is averaged again if the loop thaws it
        RankAveraged.__init__(self, self.module, find_unused_parameters=True)
        for parameter in frozen:
            parameter.requires_grad_(False)

    def __deepcopy__(self, memo: dict[int, Any]) -> nn.Module:
        return copy.deepcopy(self.module, memo)


def weighted_sum(module: RankAveraged, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    gradients = bucket.buffer().mul_(module.rank_share)
    return dist.all_reduce(gradients, async_op=True).get_future().then(lambda summed: summed.value()[0])
