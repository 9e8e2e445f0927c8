"""A second device, which computes on the CPU under the rules of the strictest accelerator, Apple's.

It mixes with no CPU tensor, and has no float64, no Beta sampling and no pdist. What goes wrong there in silence, it
refuses: a backward pass in the channels-last layout, and a fused optimizer at fp16. A process cannot drop a device
again, so `python second_device.py COMMAND...` runs plainloop's commands in one of its own.
"""

import shlex
import sys

import torch
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CPU = torch.device("cpu")
TAKE_CPU_TENSORS = (aten.copy_, aten._to_copy, aten._copy_from, aten.index, aten.index_put_)
MISSING = (aten._sample_dirichlet, aten._standard_gamma, aten._pdist_forward)
WRONG_IN_CHANNELS_LAST = (aten.native_batch_norm_backward, aten.avg_pool2d_backward, aten._adaptive_avg_pool2d_backward)


class Backend(_DummyBackendModule):
    get_rng_state = staticmethod(torch.get_rng_state)
    set_rng_state = staticmethod(torch.set_rng_state)

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        if values.dtype == torch.float64 and values.ndim:  # torch's scaler makes such a scalar, except on "mps"
            raise TypeError("This device has no float64")
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device="second:0")
        tensor.on_cpu = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def untyped_storage(self):
        return self.on_cpu.untyped_storage()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        return return_and_correct_aliasing(operation, args, kwargs, compute(operation, *args, **kwargs))


def compute(operation, *args, **kwargs):
    enforce_rules(operation.overloadpacket, args, kwargs)
    goes_to_cpu = kwargs.get("device") == CPU or (operation is aten.copy_.default and args[0].is_cpu)
    if "device" in kwargs:
        kwargs["device"] = CPU
    args, kwargs = tree_map_only(OnDevice, lambda tensor: tensor.on_cpu, (args, kwargs))
    result = args[1].copy_(args[0]) if operation is aten._copy_from.default else operation(*args, **kwargs)
    return result if goes_to_cpu else tree_map_only(torch.Tensor, OnDevice, result)


def enforce_rules(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if torch.is_tensor(leaf)]
    if operation not in TAKE_CPU_TENSORS and any(tensor.is_cpu and tensor.ndim for tensor in tensors):
        raise RuntimeError(f"{operation} expected all tensors to be on the same device")
    if operation in MISSING:
        raise NotImplementedError(f"This device has no {operation}")
    if operation in WRONG_IN_CHANNELS_LAST and args[1].ndim == 4 and args[1].stride(1) < args[1].stride(3):
        raise RuntimeError(f"{operation} is wrong in the channels-last layout")
    if "fused" in str(operation) and kwargs.get("found_inf") is not None:
        raise RuntimeError(f"{operation} would ignore an overflow")


def main(commands):
    _setup_privateuseone_for_python_backend("second", Backend())
    library = torch.library.Library("_", "IMPL")
    library.fallback(compute, "PrivateUse1")
    library.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    torch.autograd.set_multithreading_enabled(False)  # an error in a thread of its own would abort the process
    from plainloop import cli, device
    from plainloop.runs import writer

    device.find = lambda name: torch.device("cpu" if name == "cpu" else "second")
    writer.curves_png = lambda *_: b""
    for command in commands:
        cli.main(shlex.split(command))


if __name__ == "__main__":
    main(sys.argv[1:])
