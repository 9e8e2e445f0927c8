"""Start and exit sooner."""

import gc
import sys
from importlib import import_module
from typing import Any


def import_quickly(name: str) -> Any:
    """Import without garbage collection, which would walk torch's many objects again and again, and once at exit."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]
