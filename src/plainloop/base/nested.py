"""Tensors inside dicts, lists and tuples: a batch with several inputs, a model's output, a checkpoint."""

import copy
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

MAPPINGS = (dict, UserDict)  # a tokenizer's batch is a UserDict
SEQUENCES = (list, tuple)


def leaves(value: Any) -> Iterator[Any]:
    """Everything in `value` that is not itself a dict, list or tuple."""
    if isinstance(value, MAPPINGS):
        value = list(value.values())
    if isinstance(value, SEQUENCES):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of `value`, of the same types, with `function` applied to each leaf."""
    if isinstance(value, MAPPINGS):
        mapped = copy.copy(value)  # keeps a state_dict's `_metadata`, which some models need in order to load
        for key, item in value.items():
            mapped[key] = map_leaves(function, item)
        return mapped
    if isinstance(value, SEQUENCES):
        items = [map_leaves(function, item) for item in value]
        is_named_tuple = hasattr(value, "_fields")
        return type(value)(*items) if is_named_tuple else type(value)(items)
    return function(value)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, Tensor) else leaf, value)


def has_channels_last(where: torch.device) -> bool:
    """Whether that layout is safe. On MPS it gives batch norm and pooling wrong gradients, in torch up to 2.13."""
    return where.type in ("cpu", "cuda")


def to_device(value: Any, where: torch.device) -> Any:
    if where.type == "cpu":  # data starts there
        return value
    return map_tensors(lambda tensor: _moved(tensor, where), value)


def _moved(tensor: Tensor, where: torch.device) -> Tensor:
    if where.type == "cuda" and tensor.is_cpu and not tensor.is_sparse:
        return tensor.pin_memory().to(where, non_blocking=True)  # only from pinned memory does the host not wait
    return tensor.to(where)


def to_float32(value: Any) -> Any:
    """Only float64 changes: NumPy and Python make it by default, and MPS does not have it."""
    return map_tensors(lambda tensor: tensor.float() if tensor.dtype == torch.float64 else tensor, value)


def to_host(value: Any) -> Any:
    return map_tensors(Tensor.cpu, value)


def are_equal(first: Any, second: Any) -> bool:
    """Whether two values of one structure, such as two state_dicts of one model, hold the same numbers."""
    for left, right in zip(leaves(first), leaves(second)):
        if isinstance(left, Tensor) and not left.equal(right):
            return False
    return True
