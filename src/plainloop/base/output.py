"""Nothing that goes wrong in showing the output ends the work: not a closed pipe, and not a narrow encoding."""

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
        encoding = self.stream.encoding or "utf-8"  # on Windows, a file or a pipe may have one without Greek or Chinese
        with self._dropping_if_closed():
            self.stream.write(text.encode(encoding, errors="backslashreplace").decode(encoding))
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
