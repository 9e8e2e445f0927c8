"""The runs that a run builds on: the one named in init_from, and any that its code opens with plainloop.load."""

import gc
import hashlib
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from plainloop.base.imported import OpenedRun, callers, running_imports
from plainloop.config.job import Job
from plainloop.runs.files import checkpoint_path

Parents = dict[str, str]  # each one's folder, as the code named it, and a digest of its best weights
OPENED: ContextVar[Parents | None] = ContextVar("opened", default=None)
JOB: ContextVar[Job | None] = ContextVar("job", default=None)


@contextmanager
def running(job: Job) -> Iterator[None]:
    token = JOB.set(job)
    try:
        yield
    finally:
        JOB.reset(token)


@contextmanager
def noting_parents(known: Parents) -> Iterator[Parents]:
    """Yields the parents known so far. Each run that is opened inside the block joins them."""
    parents = dict(known)
    token = OPENED.set(parents)
    try:
        yield parents
    finally:
        OPENED.reset(token)


def note_parent(folder: str) -> str | None:
    """Call it before reading the weights, which a run that is still training may replace. Returns their digest."""
    digest = digest_of(folder)
    parents = OPENED.get()
    if digest and parents is not None:
        parents[folder] = digest
    return digest


def note_opener(folder: str, digest: str, model: object) -> None:
    """The file that opens a run may keep it, at its top level or in a cache, for later runs that never open it."""
    job = JOB.get()
    is_a_setting = job is not None and repr(folder) in repr(job.config)
    reference = weakref.ref(model)

    def is_in_use(config: str) -> bool:
        if is_a_setting:
            return repr(folder) in config
        gc.collect()
        return reference() is not None

    openers = callers()
    if job is not None and openers:
        openers[0].opened[folder] = OpenedRun(digest, is_in_use)
    for module in running_imports():
        module.opened[folder] = OpenedRun(digest, is_in_use=lambda config: True)


def retrained(parents: Parents) -> list[Path]:
    """Those whose weights have changed. One that has been moved or deleted has not."""
    return [Path(folder) for folder, digest in parents.items() if digest_of(folder) not in (digest, None)]


def digest_of(folder: str) -> str | None:
    """A checkpoint is a zip file, which lists a checksum for each tensor. So none needs to be read."""
    try:
        with zipfile.ZipFile(checkpoint_path(Path(folder).expanduser(), "best")) as archive:
            checksums = [member.CRC for member in archive.infolist() if Path(member.filename).parent.name == "data"]
    except (OSError, zipfile.BadZipFile):
        return None
    return hashlib.sha256(repr(checksums).encode()).hexdigest()[:16]
