"""Import sooner, and import the user's modules."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from plainloop.base.guest import IS_GUEST


@contextmanager
def quick_imports() -> Iterator[None]:
    """Import without garbage collection, which would walk torch's many objects again and again, and once at exit.

    What exists by then is never collected, so a guest goes without this.
    """
    if IS_GUEST.get():
        yield
        return
    modules_before = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > modules_before:
            gc.freeze()
        gc.enable()


@contextmanager
def importable_beside(config_dir: str | None) -> Iterator[None]:
    """Let a `_target_` name a module that lies beside the user's config folder, as gan.py lies beside conf/."""
    folder = str(Path(config_dir or ".").absolute().parent)
    if config_dir is None or folder in sys.path:
        yield
        return
    sys.path.append(folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
