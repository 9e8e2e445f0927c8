"""Turn SIGINT and SIGTERM into a request that the loop answers between two steps."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def stop_requests(before_quitting: Callable[[], Any] = lambda: None) -> Iterator[list[int]]:
    """Yields the list of signals received so far. A second Ctrl-C quits at once."""
    received: list[int] = []

    def note(number: int, _: Any) -> None:
        if number == signal.SIGINT and number in received:
            before_quitting()
            os._exit(130)  # safe: every file is replaced in one step
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
