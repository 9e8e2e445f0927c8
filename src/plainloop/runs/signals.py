"""Turn Ctrl-C, SIGTERM and a closed terminal into a request that the loop answers between two steps."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from plainloop.base.guest import IS_GUEST


def _stop_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
        numbers.append(signal.SIGHUP)
    return numbers


@contextmanager
def ignoring_hangups() -> Iterator[None]:
    """A process that is started inside the block outlives the terminal, as under nohup. Only for Unix."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, previous)


@contextmanager
def stop_requests(before_quitting: Callable[[], object] = lambda: None) -> Iterator[list[int]]:
    """Yields the list of signals received so far. A second Ctrl-C quits at once."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            before_quitting()
            if IS_GUEST.get():
                raise KeyboardInterrupt
            os._exit(130)  # safe: every file is replaced in one step
        received.append(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():  # only it may handle signals
        for number in _stop_signals():
            previous[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
