"""A command has its process to itself. `plainloop.train` is a guest in the user's, such as a notebook's."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

IS_GUEST = ContextVar("is_guest", default=False)


@contextmanager
def as_guest() -> Iterator[None]:
    token = IS_GUEST.set(True)
    try:
        yield
    finally:
        IS_GUEST.reset(token)
