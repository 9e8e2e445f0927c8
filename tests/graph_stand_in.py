"""CUDA graphs' rules on a CPU: a capture changes nothing, and a replay repeats its operations on the same memory."""

import warnings
from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class Watcher(TorchDispatchMode):
    def __init__(self, see):
        super().__init__()
        self.see = see

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return self.see(operation, args, kwargs or {})


class Graph:
    def __init__(self):
        self.operations, self.before = [], {}

    def record(self, operation, args, kwargs):
        if operation is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("operation not permitted when stream is capturing")
        for tensor in filter(torch.is_tensor, tree_leaves((args, kwargs))):
            storage = tensor.untyped_storage()
            self.before.setdefault(storage.data_ptr(), (storage, storage.clone()))
        result = operation(*args, **kwargs)
        self.operations.append((operation, args, kwargs, result))
        return result

    @contextmanager
    def capture(self, stream):
        try:
            with torch.random.fork_rng(devices=[]), Watcher(self.record):
                yield
        finally:
            for storage, content in self.before.values():
                storage.copy_(content)

    @torch.no_grad()
    def replay(self):
        for operation, args, kwargs, result in self.operations:
            for fixed, new in zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs))):
                if torch.is_tensor(fixed) and fixed.data_ptr() != new.data_ptr():
                    fixed.data.copy_(new)


def install(monkeypatch):
    """The CPU's torch generator plays the GPU's."""
    from plainloop.runs import compiled, cuda_graph

    def warn_of_waits(operation, args, kwargs):
        if operation is torch.ops.aten.nonzero.default:
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return operation(*args, **kwargs)

    watcher, host_generators = Watcher(warn_of_waits), cuda_graph._host_generators

    def without_torchs():
        with monkeypatch.context() as patch:
            patch.setattr(torch, "get_rng_state", lambda: torch.zeros(1))
            return host_generators()

    def set_sync_debug_mode(mode):
        watcher.__enter__() if mode == "warn" else watcher.__exit__(None, None, None)

    parts = {"CUDAGraph": Graph, "graph": Graph.capture, "Stream": Mock, "current_stream": Mock, "stream": nullcontext}
    for name, part in (parts | {"set_sync_debug_mode": set_sync_debug_mode}).items():
        monkeypatch.setattr(torch.cuda, name, part)
    for name in ("torch.nn.functional.one_hot", "plainloop.data.augment.one_hot"):  # only the CPU's reads its input
        monkeypatch.setattr(name, lambda labels, count: (labels[:, None] == torch.arange(count)).long())
    monkeypatch.setattr(compiled, "replays_graphs", lambda where: True)
    monkeypatch.setattr(cuda_graph, "_host_generators", without_torchs)
