"""What a data source returns: all its samples, not yet split or scaled."""

import hashlib
import os
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import platformdirs

CHUNK_BYTES = 2**22
UNKNOWN = 0  # in place of the hash of a sample that has not been read, or that its inputs do not tell from others
PADDING = ' \t\r\n\0\xa0\u202f\u200b\ufeff"'
Encode = Callable[[np.ndarray], tuple[np.ndarray, dict[str, Any]]]


class Rows(Protocol):
    """An array, or a file on disk that gives its rows as one does."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass
class Source:
    inputs: Any  # an array or tensor with a row per sample; images are (N, channels, height, width)
    targets: Any = None  # likewise: labels or numbers, for each sample or for each token or pixel; None if unlabelled
    classes: list[str] | None = None  # the names, where `targets` are already indices
    given: dict[str, np.ndarray] = field(default_factory=dict)  # rows of the source's own "val" and "test" splits
    groups: np.ndarray | None = None  # samples with one value stay on one side of a split
    names: Sequence[str] | np.ndarray | None = None  # what to call each sample in messages
    white: float | None = None  # for images that are not uint8: a white pixel's value
    hashes: np.ndarray | None = None  # change with a sample, for the fingerprint; by default computed from `inputs`
    encode: Encode | None = None  # given the training rows, returns the inputs, the Spec fields it fitted, any "notes"
    notes: list[str] = field(default_factory=list)  # printed before training
    input_hashes: np.ndarray | None = None  # equal for samples that look alike to the model; by default `hashes`
    columns: Callable[[], Iterable[np.ndarray]] | None = None  # gives each feature's values, if `inputs` do not
    origins: np.ndarray | None = None  # a further hash, by which a later run knows a sample, such as of its file
    official: bool = False  # keeps the training split as published, even if it shares a sample with `given`
    times: np.ndarray | None = None  # a number for each sample; the latest ones are then validation and the test


def cache_folder() -> Path:
    return Path(os.environ.get("PLAINLOOP_CACHE") or platformdirs.user_cache_dir("plainloop"))


def plain(name: object) -> str:
    """Names match whatever their case, spacing and Unicode form."""
    text = unicodedata.normalize("NFKC", str(name)).strip(PADDING).casefold()
    return " ".join(text.split())


def chunks(inputs: Rows, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The given rows, a few megabytes at a time."""
    row_bytes = inputs[rows[:1]].nbytes
    size = max(1, CHUNK_BYTES // row_bytes)
    for start in range(0, len(rows), size):
        yield inputs[rows[start : start + size]]


def hash_bytes(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def hash_rows(inputs: Rows) -> np.ndarray:
    hashes = []
    for chunk in chunks(inputs, np.arange(len(inputs))):
        flat_rows = np.ascontiguousarray(chunk.reshape(len(chunk), -1))
        hashes.append(np.array([hash_bytes(row) for row in flat_rows], np.uint64))
    return np.concatenate(hashes)
