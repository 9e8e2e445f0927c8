"""plainloop. `plainloop.load(RUN)` opens a trained model for use from Python."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "load":
        raise AttributeError(f"module 'plainloop' has no attribute {name!r}")
    return import_module("plainloop.use.trained").Trained  # on demand, because it imports torch
