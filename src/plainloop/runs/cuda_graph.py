"""Replay the forward and backward pass as a CUDA graph: one launch in place of one for each kernel."""

import pickle
import random
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from plainloop.data.pipeline.batches import Batch

WARM_UP_STEPS = 3


class Graph:
    """Train eagerly for a few steps, capture the next one as a CUDA graph, and replay it from then on."""

    def __init__(self, backward: Callable, parameters: list[nn.Parameter], say: Callable[[str], None]) -> None:
        self.backward, self.parameters, self.say = backward, parameters, say
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        self.calls, self.obstacle = 0, ""

    def __call__(self, batch: Batch, share: Tensor) -> dict[str, Tensor]:
        self.calls += 1
        if self.calls <= WARM_UP_STEPS:
            return self._warm_up(batch, share)
        if self.calls == WARM_UP_STEPS + 1:
            self.obstacle = self.obstacle or self._capture(batch, share)
            eagerly = f"The step runs eagerly, not as a CUDA graph: {self.obstacle}"
            self.say(eagerly if self.obstacle else "The step is replayed as a CUDA graph")
        return self.backward(batch, share) if self.obstacle else self._replay(batch)

    def _warm_up(self, batch: Batch, share: Tensor) -> dict[str, Tensor]:
        """Also looks for obstacles, because a capture that fails can leave CUDA unusable."""
        self.stream.wait_stream(torch.cuda.current_stream())
        draws = _host_generators()
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                losses = self.backward(batch, share)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self.stream)
        if draws != _host_generators():
            self.obstacle = "it draws random numbers on the CPU"
        waits = [warning for warning in caught or () if "called a synchronizing" in str(warning.message)]
        if waits and self.calls > 1:  # the first step may set things up
            self.obstacle = f"it waits for the GPU at {waits[0].filename}:{waits[0].lineno}"
        return losses

    def _capture(self, batch: Batch, share: Tensor) -> str:
        """Records the kernels without running them. Returns why that failed, if it did."""
        self.batch, earlier = tree_map_only(Tensor, torch.clone, batch), [p.grad for p in self.parameters]
        for parameter in self.parameters:
            parameter.grad = None
        try:
            with torch.cuda.stream(self.stream), torch.cuda.graph(self.graph, stream=self.stream):
                self.losses = self.backward(self.batch, share)
        except RuntimeError as error:
            return str(error).splitlines()[0]
        finally:
            self.gradients = [p.grad for p in self.parameters]
            for parameter, gradient in zip(self.parameters, earlier):
                parameter.grad = gradient
        return ""

    def _replay(self, batch: Batch) -> dict[str, Tensor]:
        """A graph reads and writes fixed memory: copy the batch in, and whatever must outlive the next replay out."""
        for fixed, new in zip(tree_leaves(self.batch), tree_leaves(batch)):
            if isinstance(fixed, Tensor):
                fixed.copy_(new)
        pairs = [(p, new) for p, new in zip(self.parameters, self.gradients) if new is not None]
        accumulated = [p.grad.clone() if p.grad is new else p.grad for p, new in pairs]
        self.graph.replay()
        for (parameter, new), old in zip(pairs, accumulated):
            parameter.grad = new if old is None else old.add_(new)
        return {name: loss.clone() for name, loss in self.losses.items()}


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
