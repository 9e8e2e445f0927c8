"""Where and how the arithmetic runs: placement, precision, threads and compilation."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal, TypeVar

import joblib
import torch
from pydantic import PositiveInt
from torch import nn

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.base.nested import has_channels_last
from plainloop.base.randomness import keeping_random_state

AnyModule = TypeVar("AnyModule", bound=nn.Module)
DeviceName = Literal["auto", "cpu", "cuda", "mps"]
CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
ONE_THREAD_PRODUCTS = 3_000_000
ONE_THREAD_PRODUCTS_ON_DATASET = 50_000_000  # its workers want cores too, and a step this short waits for them anyway
NEARLY_FULL_BYTES = 2**29
M_TRIM_THRESHOLD = -1  # these three numbers are from malloc.h
M_MMAP_THRESHOLD = -3
M_MMAP_MAX = -4
ALL_THREADS = min(torch.get_num_threads(), joblib.cpu_count())  # joblib knows the container's limit


class Device:
    """Making one changes nothing in the process; `configure_process` does."""

    def __init__(
        self,
        name: DeviceName = "auto",
        precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto",
        threads: PositiveInt | None = None,
        compile: bool = False,
        compile_mode: CompileMode = "default",
        deterministic: bool = False,
        find_unused_parameters: bool = True,
        image_side: int = 0,  # of the images to be classified, if that is the task
    ) -> None:
        if compile_mode != "default" and not compile:
            raise UserError(f"device.compile_mode={compile_mode} does nothing alone. Add device.compile=true.")
        self.where = find(name)
        if precision == "auto":
            precision = "bf16" if is_bf16_faster(self.where, image_side) else "fp32"
        self.precision = precision
        self.threads = threads or ALL_THREADS
        self.threads_given = threads is not None
        self.compiles = compile
        self.compile_mode = compile_mode
        self.deterministic = deterministic
        self.find_unused_parameters = find_unused_parameters
        self.scaler = torch.amp.GradScaler(self.where.type, enabled=precision == "fp16")
        self.autocast_used = False

    def autocast(self) -> AbstractContextManager[object]:
        """Run the block at the chosen precision."""
        self.autocast_used = True
        if self.precision == "bf16":
            return torch.autocast(self.where.type, torch.bfloat16)
        if self.precision == "fp16":
            return torch.autocast(self.where.type, torch.float16)
        return nullcontext()

    def place(self, module: AnyModule) -> AnyModule:
        """Move `module` to the device, in a memory layout that is safe there."""
        if not has_channels_last(self.where):
            module.to(memory_format=torch.contiguous_format)
        return module.to(self.where)

    @property
    def can_fuse_optimizers(self) -> bool:
        """In some versions of torch, MPS's fused optimizers take the step even if an fp16 gradient has overflowed."""
        return self.precision != "fp16" or self.where.type in ("cpu", "cuda")

    def compile(self, module: nn.Module) -> None:
        """With device.compile=true, compile `module` in place, so that it keeps its class and its weights' names."""
        if self.compiles:
            # With fixed shapes, a batch gets the same kernels whichever came before it, so a resume stays exact.
            module.compile(mode=self.compile_mode, dynamic=False)

    def without_compiling(self) -> AbstractContextManager[object]:
        return torch.compiler.set_stance("force_eager") if self.compiles else nullcontext()

    def has_room_for(self, size_bytes: int) -> bool:
        if self.where.type != "cuda":
            return True
        free_bytes, _ = torch.cuda.mem_get_info()
        return size_bytes < free_bytes / 3

    def configure_process(self) -> None:
        """Apply the settings that torch and the C library keep for the whole process."""
        torch.set_num_threads(self.threads)
        if self.deterministic != torch.are_deterministic_algorithms_enabled():  # the call below is slow
            torch.use_deterministic_algorithms(self.deterministic)
        if self.where.type == "cpu":
            keep_freed_memory(True)
        if self.where.type == "cuda":
            torch.autograd.set_multithreading_enabled(False)  # with one GPU, a thread for backward only adds a handover
        if self.where.type == "cuda" and self.deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS repeats itself only with this
        if self.compiles:
            torch.compiler.reset()  # a sweep's earlier jobs would use up the limit on recompiling
            require_compiler(self.where)

    def limit_threads_for(self, model: nn.Module, batch_size: int, on_dataset: bool) -> None:
        """A second thread gains a small MLP nothing, and stalls it whenever another process wants a core."""
        layers_with_weights = {type(layer) for layer in model.modules() if list(layer.parameters(recurse=False))}
        is_mlp = layers_with_weights <= {nn.Linear, nn.BatchNorm1d}
        products = batch_size * sum(parameter.numel() for parameter in model.parameters())
        limit = ONE_THREAD_PRODUCTS_ON_DATASET if on_dataset else ONE_THREAD_PRODUCTS
        if is_mlp and products <= limit and not self.threads_given:
            self.threads = 1
            torch.set_num_threads(1)

    def __str__(self) -> str:
        text = f"{self.where}, precision {self.precision}, threads {self.threads}"
        if self.compiles:
            text += ", compiled"
        if ranks.COUNT > 1:
            text += f", on each of {ranks.COUNT} ranks"
        return text


def find(name: str) -> torch.device:
    available = []
    if torch.cuda.is_available():
        available.append("cuda")
    if torch.backends.mps.is_available() and ranks.COUNT == 1:  # no backend of torchrun takes MPS tensors
        available.append("mps")
    available.append("cpu")

    if name == "auto":
        name = available[0]
    if name == "mps" and ranks.COUNT > 1:
        raise UserError("torchrun cannot use device=mps. Train in one process, or use device=cpu.")
    if name not in available:
        raise UserError(f"device={name} was asked for, but torch finds none here. Use device=cpu or device=auto.")
    if name == "cuda" and torch.cuda.device_count() < ranks.COUNT_ON_NODE:
        raise UserError(
            f"torchrun has started {ranks.COUNT_ON_NODE} ranks here, and each needs a GPU of its own. "
            f"Use --nproc-per-node={torch.cuda.device_count()}, or device=cpu."
        )
    return torch.device(name)


@contextmanager
def without_tf32() -> Iterator[None]:
    """By default, CUDA rounds the inputs of a convolution to three digits. Training may do so, but scoring may not."""
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def is_out_of_memory(error: BaseException) -> bool:
    """cuBLAS, cuDNN and CUDA itself report a full GPU with errors of their own, so the GPU is asked as well."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    if not isinstance(error, RuntimeError) or not torch.cuda.is_initialized():
        return False
    try:
        free_bytes, _ = torch.cuda.mem_get_info()
    except RuntimeError:  # not even that fits
        return True
    return free_bytes < NEARLY_FULL_BYTES


def is_bf16_faster(where: torch.device, image_side: int) -> bool:
    """On small images a GPU waits for Python to launch its kernels, and the casts of autocast are more kernels."""
    smallest_side = 160 if where.type == "cuda" else 16
    return image_side >= smallest_side and has_native_bf16(where)


def has_native_bf16(where: torch.device) -> bool:
    if where.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return where.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def require_compiler(where: torch.device) -> None:
    """If even this function does not compile, the fault is the machine's, such as a missing C++ compiler."""
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(1, device=where))
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"torch.compile failed: {cause}. Mend that, or drop device.compile=true.") from None


def keep_freed_memory(keep: bool) -> None:
    """glibc hands large blocks back to the system, and each step then faults their pages in again."""
    library, _ = platform.libc_ver()
    if library != "glibc":
        return
    libc = ctypes.CDLL(None)
    if keep:
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
    else:  # the values that glibc reaches by itself in a program with large arrays
        libc.mallopt(M_TRIM_THRESHOLD, 2**26)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)
        libc.mallopt(M_MMAP_MAX, 2**16)
        libc.malloc_trim(0)


@contextmanager
def keeping_process_settings() -> Iterator[None]:
    """Give the block torch's usual settings. Afterwards, undo `Device.configure_process` and any seeding."""
    dtype = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    threads = torch.get_num_threads()
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    kind = find("auto").type
    accelerators = [] if kind == "cpu" else range(torch.get_device_module(kind).device_count())
    backward_threads = torch.autograd.set_multithreading_enabled(torch.autograd.is_multithreading_enabled())
    try:
        with (
            keeping_random_state(),
            torch.random.fork_rng(accelerators, device_type=kind),
            backward_threads,
            torch.enable_grad(),
        ):
            yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_num_threads(threads)
        if deterministic or torch.are_deterministic_algorithms_enabled():
            torch.use_deterministic_algorithms(deterministic, warn_only=warn_only)
        keep_freed_memory(False)
