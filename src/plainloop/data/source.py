"""What a data source returns: all its samples, not yet split or scaled."""

import hashlib
import os
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

CHUNK_BYTES = 2**22
PADDING = ' \t\r\n\0\xa0\u202f\u200b\ufeff"'


@dataclass
class Source:
    inputs: Any  # an array with a row per sample; images are (N, channels, height, width)
    targets: Any  # labels or numbers, a row per sample
    classes: list[str] | None = None  # the names, where `targets` are already indices
    given: dict[str, np.ndarray] = field(default_factory=dict)  # rows of the source's own "val" and "test" splits
    groups: np.ndarray | None = None  # samples with one value stay on one side of a split
    names: Any = None  # what to call each sample in messages
    white: float | None = None  # for images that are not uint8: a white pixel's value
    hashes: np.ndarray | None = None  # equal for copies of a sample; by default computed from `inputs`
    encode: Callable[[np.ndarray], tuple[np.ndarray, dict[str, Any]]] | None = (
        None  # training rows -> inputs, Spec fields
    )
    notes: list[str] = field(default_factory=list)  # printed before training


def cache_folder() -> Path:
    return Path(os.environ.get("PLAINLOOP_CACHE") or platformdirs.user_cache_dir("plainloop"))


def plain(name: Any) -> str:
    """Names match whatever their case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).strip(PADDING).casefold().split())


def chunks(inputs: Any, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The given rows, a few megabytes at a time."""
    size = max(1, CHUNK_BYTES // inputs[rows[:1]].nbytes)
    return (inputs[rows[start : start + size]] for start in range(0, len(rows), size))


def hash_bytes(data: Any) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def hash_rows(inputs: Any) -> np.ndarray:
    rows = (row for chunk in chunks(inputs, np.arange(len(inputs))) for row in chunk.reshape(len(chunk), -1))
    return np.fromiter((hash_bytes(np.ascontiguousarray(row)) for row in rows), np.uint64, len(inputs))
