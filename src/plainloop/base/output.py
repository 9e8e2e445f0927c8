"""A closed pipe or terminal ends what is shown, and not the work."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast


class LastingStream:
    """Once nobody reads the stream any more, as after `| head`, what is written to it is dropped."""

    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        with self._dropping_if_closed():
            self.stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping_if_closed():
            self.stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)

    @contextmanager
    def _dropping_if_closed(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EIO, errno.EINVAL):  # a pipe, a terminal, or a pipe on Windows
                raise
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self.stream.fileno())


@contextmanager
def lasting_output() -> Iterator[None]:
    """Covers every print in the block, those in your own loop too."""
    stdout = LastingStream(sys.stdout)
    stderr = LastingStream(sys.stderr)
    try:
        with redirect_stdout(cast(TextIO, stdout)), redirect_stderr(cast(TextIO, stderr)):
            yield
    finally:
        stdout.flush()
        stderr.flush()
