"""Python's, NumPy's and torch's global random generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def keeping_random_state() -> Iterator[None]:
    """Whatever the block draws or seeds on the CPU, the generators afterwards are as they were before."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    torch_state = torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(torch_state)


def random_state(where: torch.device) -> dict[str, Any]:
    """The generators' states, in types that `torch.load(weights_only=True)` accepts."""
    version, words, next_gaussian = random.getstate()
    algorithm, keys, *position = np.random.get_state()
    state = {
        "python": (version, torch.from_numpy(np.array(words, np.int64)), next_gaussian),
        "numpy": (algorithm, torch.from_numpy(np.array(keys, np.int64)), *position),
        "cpu": torch.get_rng_state(),
    }
    if where.type != "cpu":
        state[where.type] = torch.get_device_module(where).get_rng_state()
    return state


def set_random_state(state: dict[str, Any], where: torch.device) -> None:
    version, words, next_gaussian = state["python"]
    random.setstate((version, tuple(words.tolist()), next_gaussian))
    algorithm, keys, *position = state["numpy"]
    np.random.set_state((algorithm, keys.numpy(), *position))
    torch.set_rng_state(state["cpu"])
    if where.type != "cpu" and where.type in state:  # a run may continue on another kind of device
        torch.get_device_module(where).set_rng_state(state[where.type])
