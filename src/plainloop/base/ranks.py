"""The processes of one run under torchrun. With a single process, each function here does next to nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import nn

T = TypeVar("T")
COUNT = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
RANK = int(os.environ["RANK"]) if COUNT > 1 else 0
FIRST = RANK == 0  # the one that holds the run folder


@contextmanager
def joined() -> Iterator[None]:
    if COUNT == 1:
        yield
        return
    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # A restart shares the store of the attempt before, whose keys point at dead processes.
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], next(dist.rendezvous("env://"))[0])
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    dist.init_process_group(backend, store=store, rank=RANK, world_size=COUNT, timeout=timedelta(hours=2))
    yield
    dist.barrier()
    dist.destroy_process_group()


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    values = [value] * COUNT
    if COUNT > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(compute: Callable[[], T]) -> T:
    """The first rank's answer, on every rank. The others wait for it, and need not see its files."""
    answer: list[Any] = [compute() if FIRST else None]
    if COUNT > 1:
        dist.broadcast_object_list(answer)
    return answer[0]


def any_of(*flags: bool) -> list[bool]:
    """For each flag, whether any rank has raised it."""
    if COUNT == 1:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(votes)
    return votes.bool().tolist()


def average_gradients(model: nn.Module, criterion: nn.Module) -> nn.Module:
    """`model`, wrapped so that backward leaves each rank with the mean gradient."""
    if COUNT == 1:
        return model
    for parameter in filter(lambda p: p.requires_grad, criterion.parameters()):
        parameter.register_post_accumulate_grad_hook(lambda p: dist.all_reduce(p.grad.div_(COUNT)))
    return nn.parallel.DistributedDataParallel(model)


def share_buffers(model: nn.Module) -> None:
    """Batch norm's statistics differ by rank. All must score with those of the first, which are the ones saved."""
    for buffer in model.buffers() if COUNT > 1 else ():
        dist.broadcast(buffer, 0)
