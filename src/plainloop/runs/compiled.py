"""`device.compile=true`: run the forward and backward pass without Python.

The optimizer and the schedule stay outside, so that no rate or momentum is frozen. Only batches of the first one's
shape take this path: any other, such as a short last batch, runs eagerly. So a resumed run makes the same choices.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from plainloop.base import ranks
from plainloop.base.errors import UserError
from plainloop.data.pipeline.batches import Batch, Batches
from plainloop.runs.cuda_graph import Graph
from plainloop.runs.state import State

Backward = Callable[[Batch, Any], dict[str, Tensor]]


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
