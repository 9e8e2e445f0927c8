"""`device.compile=true`: run the forward and backward pass without Python.

The optimizer and the schedule stay outside, so that no rate or momentum is frozen. Only batches of the first one's
shape take this path: any other, such as a short last batch, runs eagerly. So a resumed run makes the same choices.
"""

import pickle
import random
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from plainloop import ranks
from plainloop.data.batches import Batch, Batches
from plainloop.errors import UserError
from plainloop.state import State

Backward = Callable[[Batch, Any], dict[str, Tensor]]
WARM_UP_STEPS = 3


def compiled(state: State, batches: Batches, say: Callable[[str], None]) -> Callable[[Backward], Backward]:
    def decorate(backward: Backward) -> Backward:
        if not state.device.compiles:
            return backward
        usual, where = _form(next(batches.steps(0, 0, 1))[0][0]), state.device.where
        parameters = [*state.model.parameters(), *state.criterion.parameters()]
        fast = Graph(backward, parameters, say) if replays_graphs(where) else _generated(backward, parameters)
        share_now = torch.ones((), device=where)  # a float would be frozen at its first value
        return lambda batch, share: (
            fast(batch, share_now.fill_(share)) if _form(batch) == usual else backward(batch, share)
        )

    return decorate


def replays_graphs(where: torch.device) -> bool:
    return where.type == "cuda" and ranks.COUNT == 1


def _form(batch: Batch) -> list[Any]:
    return [leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in tree_leaves(batch)]


def _generated(backward: Backward, parameters: list[nn.Parameter]) -> Backward:
    """torch.compile: one program for both passes if they can be traced whole, else a program for each."""
    from torch._dynamo import config, exc

    torch.compiler.reset()  # a sweep's earlier jobs would use up the recompilation limit
    program = apart = torch.compile(backward, dynamic=False)
    hooked = ranks.COUNT > 1 or any(p._backward_hooks or p._post_accumulate_grad_hooks for p in parameters)
    if hasattr(config, "trace_autograd_ops") and not hooked:
        # A traced backward pass skips hooks, and after a graph break it loses gradients without any error.
        whole = torch.compile(lambda *both: backward(*both), dynamic=False, fullgraph=True)
        program = config.patch(trace_autograd_ops=True)(whole)

    def run(batch: Batch, share: Tensor) -> dict[str, Tensor]:
        nonlocal program
        try:
            return program(batch, share)
        except (exc.TorchDynamoException, exc.FailOnRecompileLimitHit) as error:
            if program is not apart:
                program = apart
                return run(batch, share)
            if not isinstance(error, exc.ShortenTraceback):  # the model's fault, not the compiler's
                raise
            cause = str(getattr(error, "inner_exception", error)).splitlines()[0]
            raise UserError(f"torch.compile failed: {cause}. Mend that, or drop device.compile=true.") from None

    return run


class Graph:
    """Train eagerly for a few steps, capture the next one as a CUDA graph, and replay it from then on."""

    def __init__(self, backward: Backward, parameters: list[nn.Parameter], say: Callable[[str], None]) -> None:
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
        return {name: loss.detach().clone() for name, loss in self.losses.items()}


def _host_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))
