"""Where and how the arithmetic runs: placement, precision, threads and compilation."""

import ctypes
import os
import platform
import random
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import joblib
import numpy as np
import torch
from pydantic import PositiveInt
from torch.utils._pytree import tree_map_only

from plainloop.base import ranks
from plainloop.base.errors import UserError

DeviceName = Literal["auto", "cpu", "cuda", "mps"]
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
ONE_THREAD_PRODUCTS = 3_000_000
ALL_THREADS = min(torch.get_num_threads(), joblib.cpu_count())  # joblib knows the container's limit


def find(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind in present if present[kind])
    if not present[name]:
        raise UserError(f"device={name} was asked for, but torch finds none here. Use device=cpu or device=auto.")
    return torch.device(name)


def has_native_bf16(where: torch.device) -> bool:
    if where.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return where.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Device:
    def __init__(
        self,
        name: DeviceName = "auto",
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
        threads: PositiveInt | None = None,
        compile: bool = False,
        deterministic: bool = False,
        classifies_images: bool = False,
    ) -> None:
        self.where = find(name)
        if precision == "auto":
            precision = "bf16" if classifies_images and has_native_bf16(self.where) else "fp32"
        self.precision, self.compiles = precision, compile
        self.threads, self.threads_given = threads or ALL_THREADS, bool(threads)
        self.scaler = torch.amp.GradScaler(self.where.type, enabled=precision == "fp16")
        torch.set_num_threads(self.threads)
        if self.where.type == "cpu":
            keep_freed_memory()
        if self.where.type == "cuda":
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # deterministic cuBLAS needs it
            torch.backends.cudnn.allow_tf32 = False  # float32 means float32
        if deterministic != torch.are_deterministic_algorithms_enabled():  # the call is slow
            torch.use_deterministic_algorithms(deterministic)

    def __str__(self) -> str:
        extras = ", compiled" * self.compiles + f", on each of {ranks.COUNT} ranks" * (ranks.COUNT > 1)
        return f"{self.where}, precision {self.precision}, threads {self.threads}" + extras

    def suit_threads(self, model: torch.nn.Module, batch_size: int) -> None:
        """A second thread gains a small MLP nothing, and stalls it whenever another process wants a core."""
        layers = {type(layer) for layer in model.modules() if list(layer.parameters(recurse=False))}
        small = batch_size * sum(p.numel() for p in model.parameters()) <= ONE_THREAD_PRODUCTS
        if small and layers <= {torch.nn.Linear, torch.nn.BatchNorm1d} and not self.threads_given:
            self.threads = 1
            torch.set_num_threads(1)

    def move(self, value: Any) -> Any:
        """A tensor, or a tuple or dict of them, on the device. Free for data that already lives there."""
        if self.where.type == "cpu":
            return value
        return tree_map_only(torch.Tensor, lambda t: t.to(self.where, non_blocking=self.where.type == "cuda"), value)

    def to_host(self, value: Any) -> Any:
        return value if self.where.type == "cpu" else tree_map_only(torch.Tensor, torch.Tensor.cpu, value)

    def has_room_for(self, size_bytes: int) -> bool:
        return self.where.type != "cuda" or size_bytes < torch.cuda.mem_get_info()[0] / 3

    def autocast(self) -> AbstractContextManager:
        return torch.autocast(self.where.type, DTYPES[self.precision]) if self.precision in DTYPES else nullcontext()

    def scaled(self, loss: torch.Tensor, share: float | torch.Tensor) -> torch.Tensor:
        """The loss times its minibatch's share of the step and, at fp16, times what keeps small gradients from 0."""
        loss = loss if isinstance(share, float) and share == 1 else loss * share
        return self.scaler.scale(loss) if self.precision == "fp16" else loss  # torch.compile cannot trace the scaler


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, and each step then faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4  # from malloc.h
        ctypes.CDLL(None).mallopt(trim_threshold, 2**31 - 1)
        ctypes.CDLL(None).mallopt(mmap_max, 0)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
