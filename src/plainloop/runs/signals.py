"""Turn SIGINT and SIGTERM into a request that the loop answers between two steps."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def stop_requests(before_quitting: Callable[[], object] = lambda: None) -> Iterator[list[int]]:
    """Yields the list of signals received so far. A second Ctrl-C quits at once."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            before_quitting()
            os._exit(130)  # safe: every file is replaced in one step
        received.append(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():  # only it may handle signals
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
