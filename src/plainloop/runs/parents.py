"""The runs that a run builds on: the one named in init_from, and any that its code opens with plainloop.load."""

import hashlib
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from plainloop.base.imported import running_imports
from plainloop.runs.files import checkpoint_path

Parents = dict[str, str]  # each one's folder, and a digest of its best weights
OPENED: ContextVar[Parents | None] = ContextVar("opened", default=None)


@contextmanager
def noting_parents(known: Parents) -> Iterator[Parents]:
    """Yields the parents known so far. Each run that is opened inside the block joins them."""
    parents = dict(known)
    token = OPENED.set(parents)
    try:
        yield parents
    finally:
        OPENED.reset(token)


def note_parent(folder: Path) -> None:
    """Call it before reading the weights: a run that is still training may replace them at any time."""
    digest = _digest(folder)
    if digest is None:
        return
    parents = OPENED.get()
    if parents is not None:
        parents[str(folder)] = digest
    for module in running_imports():  # its top-level lines run only once, so it is a parent of all that use the module
        module.parents[str(folder)] = digest


def retrained(parents: Parents) -> list[Path]:
    """Those whose weights have changed. One that has been moved or deleted has not."""
    return [Path(folder) for folder, digest in parents.items() if _digest(Path(folder)) not in (digest, None)]


def _digest(folder: Path) -> str | None:
    """A checkpoint is a zip file, which lists a checksum for each tensor. So none needs to be read."""
    try:
        with zipfile.ZipFile(checkpoint_path(folder, "best")) as archive:
            checksums = [member.CRC for member in archive.infolist() if Path(member.filename).parent.name == "data"]
    except (OSError, zipfile.BadZipFile):
        return None
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:16]
