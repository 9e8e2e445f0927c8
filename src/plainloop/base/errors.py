"""The ways a command ends early without a bug."""

import difflib
import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


class UserError(Exception):
    """Bad input. The message names the cause and the mend, and is shown without a traceback."""

    exit_code = 2
    run_status = "failed"


class Diverged(UserError):
    exit_code = 1
    run_status = "diverged"


class SweepFailed(UserError):
    exit_code = 1


class Refused(UserError):
    """The folder holds another run, which stays as it is."""

    run_status = "refused"


class Interrupted(UserError):
    exit_code = 130
    run_status = "interrupted"


def suggest(typed: str, known: Iterable[str]) -> str:
    """The end of an error message about an unknown name."""
    names = list(known)
    close = difflib.get_close_matches(typed, names, n=1)
    if close:
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(names[:40])}."


def listed(names: list[str], at_most: int = 6) -> str:
    text = ", ".join(names[:at_most])
    if len(names) > at_most:
        text += f" and {len(names) - at_most:,} more"
    return text


@contextmanager
def disk_errors() -> Iterator[None]:
    """A full or read-only disk is the user's to mend, so it gets a short message."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            mend = "What was saved is intact. Free some disk space, then continue the run or repeat the command."
        elif error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EISDIR, errno.EEXIST):
            mend = "Check the path and its permissions, and that no other program has it open."
        else:
            raise
        raise UserError(f"{error.filename or 'Cannot write'}: {error.strerror}. {mend}") from None


def optional(module: str, extra: str) -> ModuleType:
    """Import a module of an optional extra."""
    if not find_spec(module):
        raise UserError(f'This needs {module}. In the project\'s folder, run: pip install -e ".[{extra}]"')
    return import_module(module)
