"""`data=arrays`: NumPy's .npz and .npy files."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format
from numpy.lib.npyio import NpzFile

from plainloop.base.errors import UserError
from plainloop.base.settings import Task
from plainloop.data.pipeline.stores import open_array
from plainloop.data.source import Source, hash_rows

INPUT_KEYS = ("x", "inputs", "images", "features", "data")
TARGET_KEYS = ("y", "targets", "target", "labels", "label")
CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA
SIGNATURES = (npy_format.MAGIC_PREFIX, b"PK\x03\x04", b"PK\x05\x06")  # how an .npy, an .npz and an empty .npz start
NOT_PLAIN_ARRAYS = "it is not a file of plain arrays"


def arrays(
    path: str,
    inputs: str | None = None,
    target: str | None = None,
    group: str | None = None,
    tokens: bool = False,
    task: Task = "classification",
) -> Source:
    needs_targets = task != "other"
    file = Path(path)
    with reading(file):
        if file.suffix.lower() == ".npy":
            source = _npy_source(file, target, group, tokens, needs_targets)
        else:
            source = _npz_source(file, inputs, target, group, tokens, needs_targets)
    count = len(source.inputs)
    if source.groups is not None and len(source.groups) != count:
        raise UserError(f"data.group has {len(source.groups):,} values for {count:,} samples. They must pair up.")
    source.input_hashes = hash_rows(source.inputs)
    are_images = source.inputs[:1].ndim == 4
    has_target_per_row = source.targets is not None and len(source.targets) == count
    if has_target_per_row and not are_images:  # the fingerprint that stored runs have
        source.hashes = source.input_hashes ^ (hash_rows(source.targets) >> np.uint64(1))
    else:
        source.hashes = source.input_hashes
    return source


def _npy_source(path: Path, target: str | None, group: str | None, tokens: bool, needs_targets: bool) -> Source:
    if needs_targets and not target:
        raise UserError("A .npy file holds only the inputs. Add data.target=FILE.npy, in the same folder.")
    check_signature(path)
    inputs = open_array(path, partial(as_inputs, tokens=tokens))
    targets = _load_npy(path.parent / target) if target else None
    groups = _load_npy(path.parent / group) if group else None
    return Source(inputs, targets, groups=groups)


def _npz_source(
    path: Path, inputs: str | None, target: str | None, group: str | None, tokens: bool, needs_targets: bool
) -> Source:
    check_signature(path)
    with np.load(path) as archive:
        suffixes = _split_suffixes(archive)
        parts = [as_inputs(pick(archive, inputs, INPUT_KEYS, "data.inputs", suffix), tokens) for suffix in suffixes]
        lengths = [len(part) for part in parts]
        all_inputs = _joined(parts)
        has_targets = any(key.lower().removesuffix(suffixes[0]) in TARGET_KEYS for key in archive)
        targets = None
        if needs_targets or has_targets or target:
            targets = _joined([pick(archive, target, TARGET_KEYS, "data.target", suffix) for suffix in suffixes])
        groups = None
        if group:
            groups = _joined([pick(archive, group, (), "data.group", suffix) for suffix in suffixes])

    given = {}
    start = 0
    for suffix, length in zip(suffixes, lengths):
        if suffix in ("_val", "_test"):
            given[suffix.removeprefix("_")] = np.arange(start, start + length)
        start += length
    return Source(all_inputs, targets, given=given, groups=groups)


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """Like np.concatenate, but it empties `parts` as it goes, so that they are never all in memory twice."""
    if any(part.ndim == 0 or part.shape[1:] != parts[0].shape[1:] for part in parts):
        raise ValueError(f"its arrays need rows of one shape, but have the shapes {[part.shape for part in parts]}")
    if len(parts) == 1:
        return parts.pop()
    end = sum(len(part) for part in parts)
    joined = np.empty((end, *parts[0].shape[1:]), np.result_type(*parts))
    while parts:
        start = end - len(parts[-1])
        joined[start:end] = parts.pop()
        end = start
    return joined


def _split_suffixes(archive: NpzFile) -> list[str]:
    """["_train", "_test"] for a file with x_train and x_test, and [""] for one that is not split."""
    suffixes = []
    for suffix in ("_train", "_val", "_test"):
        if any(key.lower().endswith(suffix) for key in archive):
            suffixes.append(suffix)
    if "_train" not in suffixes:
        return [""]
    return suffixes


def pick(archive: NpzFile, chosen: str | None, usual: Sequence[str], option: str, suffix: str = "") -> np.ndarray:
    """The array with the `chosen` name or, if none was chosen, with the first of the `usual` names that is there."""
    keys = {key.lower(): key for key in archive}
    names = [chosen.lower()] if chosen else [name.lower() for name in usual]
    for name in names:
        if name + suffix in keys:
            return _load_member(archive, keys[name + suffix])
    missing = chosen or usual[0]
    raise UserError(f"The file has no array {missing}{suffix}. Set {option} to one of: {', '.join(archive)}.")


def as_inputs(rows: np.ndarray, tokens: bool = False) -> np.ndarray:
    """int64 for tokens, uint8 for 8-bit images, else float32. Images become (N, channels, height, width)."""
    are_numbers = rows.dtype.kind in "biuf"  # bool, int, unsigned int or float
    if not are_numbers or rows.size == 0 or rows.ndim == 0:
        raise UserError(f"The inputs must be numbers, a row per sample, but are {rows.dtype} of shape {rows.shape}.")
    if tokens:
        return rows.astype(np.int64)
    if np.issubdtype(rows.dtype, np.floating) and not np.isfinite(rows).all():
        raise UserError("The inputs hold NaN or infinite values. Fill them in, or use data=table, which imputes.")

    if rows.ndim == 1 or _are_grey_images(rows):
        rows = rows[:, None]
    elif _have_channels_last(rows):
        rows = rows.transpose(0, 3, 1, 2)
    if rows.ndim == 4 and rows.dtype == np.uint8:
        return np.ascontiguousarray(rows)
    return np.ascontiguousarray(rows, np.float32)


def _are_grey_images(rows: np.ndarray) -> bool:
    """(N, height, width) could also be sequences, but those are seldom bytes or square."""
    return rows.ndim == 3 and (rows.dtype == np.uint8 or rows.shape[1] == rows.shape[2])


def _have_channels_last(rows: np.ndarray) -> bool:
    return rows.ndim == 4 and rows.shape[3] in CHANNEL_COUNTS and rows.shape[1] not in CHANNEL_COUNTS


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what goes wrong while reading arrays into a message for the user."""
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} does not exist. Check the path.") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read: {error}. Save numbers or strings with np.save or np.savez.") from None


def check_signature(path: Path) -> None:
    """NumPy takes any other file for a pickle, and its error advises allowing pickles, which can run code."""
    with path.open("rb") as file:
        start = file.read(len(npy_format.MAGIC_PREFIX))
    if start and not start.startswith(SIGNATURES):
        raise ValueError(NOT_PLAIN_ARRAYS)


def _check_no_objects(file: IO[bytes]) -> None:
    """An array of Python objects is stored as a pickle too. Its header says so."""
    if npy_format.read_magic(file) == (1, 0):
        _, _, dtype = npy_format.read_array_header_1_0(file)
    else:
        _, _, dtype = npy_format.read_array_header_2_0(file)
    if dtype.hasobject:
        raise ValueError(NOT_PLAIN_ARRAYS)


def _load_npy(path: Path) -> np.ndarray:
    check_signature(path)
    if path.stat().st_size > 0:  # np.load has the better message for an empty file
        with path.open("rb") as file:
            _check_no_objects(file)
    return np.load(path)


def _load_member(archive: NpzFile, key: str) -> np.ndarray:
    member = f"{key}.npy"
    if archive.zip and member in archive.zip.namelist():
        with archive.zip.open(member) as file:
            _check_no_objects(file)
    return archive[key]
