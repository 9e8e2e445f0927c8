"""`data=arrays`: NumPy's .npz and .npy files."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from plainloop.base.errors import UserError
from plainloop.data.pipeline.stores import open_array
from plainloop.data.source import Source, hash_rows

INPUT_KEYS, TARGET_KEYS = ("x", "inputs", "images", "features", "data"), ("y", "targets", "target", "labels", "label")


def arrays(
    path: str, inputs: str | None = None, target: str | None = None, group: str | None = None, tokens: bool = False
) -> Source:
    file, view, given = Path(path), partial(as_inputs, tokens=tokens), {}
    with reading(file):
        if file.suffix.lower() == ".npy":
            if not target:
                raise UserError("A .npy file holds only the inputs. Add data.target=FILE.npy, in the same folder.")
            x, y = open_array(file, view), np.load(file.parent / target)
            groups = np.load(file.parent / group) if group else None
        else:
            with np.load(file) as archive:
                ends = [f"_{s}" for s in ("train", "val", "test") if any(k.lower().endswith(f"_{s}") for k in archive)]
                ends = ends if "_train" in ends else [""]
                xs = [view(pick(archive, inputs, INPUT_KEYS, "data.inputs", end)) for end in ends]
                y = np.concatenate([pick(archive, target, TARGET_KEYS, "data.target", end) for end in ends])
                groups = (
                    np.concatenate([pick(archive, group, (), "data.group", end) for end in ends]) if group else None
                )
            x, stops = np.concatenate(xs) if len(xs) > 1 else xs[0], np.cumsum([len(part) for part in xs])
            given = {end[1:]: np.arange(a, b) for end, a, b in zip(ends[1:], stops, stops[1:])}
    if groups is not None and len(groups) != len(y):
        raise UserError(f"data.group has {len(groups):,} values for {len(y):,} samples. They must pair up.")
    hashes = hash_rows(x)
    if x[:1].ndim != 4 and len(x) == len(y):  # equal features with another target are not a copy of a row
        hashes = hashes ^ (hash_rows(y) >> np.uint64(1))
    return Source(x, y, given=given, groups=groups, hashes=hashes)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} does not exist. Check the path.") from None
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        cause = "it is not a file of plain arrays" if "pickle" in str(error) else error
        raise UserError(f"{path} cannot be read: {cause}. Save numbers or strings with np.save or np.savez.") from None


def pick(archive: Mapping[str, Any], chosen: str | None, usual: tuple[str, ...], option: str, end: str = "") -> Any:
    keys = {key.lower(): key for key in archive}
    for name in [chosen.lower()] if chosen else usual:
        if name + end in keys:
            return archive[keys[name + end]]
    raise UserError(f"The file has no array {chosen or usual[0]}{end}. Set {option} to one of: {', '.join(archive)}.")


def as_inputs(rows: np.ndarray, tokens: bool = False) -> np.ndarray:
    """int64 for tokens, uint8 for 8-bit images, else float32. Images become (N, channels, height, width)."""
    if rows.dtype.kind not in "biuf" or not rows.size or not rows.ndim:
        raise UserError(f"The inputs must be numbers, a row per sample, but are {rows.dtype} of shape {rows.shape}.")
    if tokens:
        return rows.astype(np.int64)
    if rows.dtype.kind == "f" and not np.isfinite(rows).all():
        raise UserError("The inputs hold NaN or infinite values. Fill them in, or use data=table, which imputes.")
    if rows.ndim == 1 or (rows.ndim == 3 and (rows.dtype == np.uint8 or rows.shape[1] == rows.shape[2])):
        rows = rows[:, None]
    elif rows.ndim == 4 and rows.shape[3] in (1, 3, 4) and rows.shape[1] not in (1, 3, 4):
        rows = rows.transpose(0, 3, 1, 2)
    return np.ascontiguousarray(rows, np.uint8 if rows.dtype == np.uint8 and rows.ndim == 4 else np.float32)
