"""The processes of one run under torchrun. With a single process, each function here does next to nothing."""

import atexit
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from plainloop.base.errors import Diverged, Interrupted, UserError

T = TypeVar("T")
COUNT = int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1
RANK = int(os.environ["RANK"]) if COUNT > 1 else 0
COUNT_ON_NODE = int(os.environ["LOCAL_WORLD_SIZE"]) if COUNT > 1 else 1
FIRST = RANK == 0  # the one that holds the run folder


@contextmanager
def joined() -> Iterator[None]:
    if COUNT == 1:
        yield
        return

    backend = "gloo"
    if torch.cuda.is_available():
        if dist.is_nccl_available():  # it is not on Windows, where gloo serves the GPUs too
            backend = "cpu:gloo,cuda:nccl"
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    shared_store, _, _ = next(dist.rendezvous("env://"))
    # A restart shares the store of the attempt before, whose keys point at dead processes.
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], shared_store)
    dist.init_process_group(backend, store=store, rank=RANK, world_size=COUNT, timeout=timedelta(hours=2))
    try:
        yield
    except (Diverged, Interrupted):
        # Every rank raises these, and the first reports them. torchrun would stop it once another has exited.
        atexit.register(_leave_together)
        raise
    _leave_together()


def _leave_together() -> None:
    dist.all_reduce(torch.zeros(1))  # dist.barrier would use the GPUs, even with device=cpu
    dist.destroy_process_group()


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    values = [value] * COUNT
    if COUNT > 1:
        dist.all_gather_object(values, value)
    return values


def from_first(compute: Callable[[], T]) -> T:
    """The first rank's answer, on every rank. The others wait for it, and need not see its files."""
    if COUNT == 1:
        return compute()
    message: list[Any] = [None]
    if FIRST:
        try:
            message[0] = compute()
        except UserError as error:  # or the others would only report a broken connection
            message[0] = error
    dist.broadcast_object_list(message)
    if isinstance(message[0], UserError):
        raise message[0]
    return message[0]


def any_of(*flags: bool) -> list[bool]:
    """For each flag, whether any rank has raised it."""
    if COUNT == 1:
        return list(flags)
    votes = torch.tensor(flags, dtype=torch.int32)
    dist.all_reduce(votes)
    return votes.bool().tolist()


@torch.no_grad()
def copy_from_first(tensors: Iterable[Tensor]) -> None:
    """Overwrite each tensor with the first rank's, in one message for each dtype."""
    if COUNT == 1:
        return
    by_dtype = defaultdict(list)
    for tensor in tensors:
        by_dtype[tensor.dtype].append(tensor)
    for group in by_dtype.values():
        message = torch.cat([tensor.flatten() for tensor in group])
        dist.broadcast(message, src=0)
        for tensor, values in zip(group, message.split([tensor.numel() for tensor in group])):
            tensor.copy_(values.view(tensor.shape))
