"""`data=images`: a folder per class, or a table of labels. The images are decoded once, into a cache."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from plainloop.base.errors import UserError
from plainloop.base.settings import Task
from plainloop.data.images.cache import load_cached
from plainloop.data.images.decoding import Pixels, is_deep
from plainloop.data.images.folders import (
    LabelledFile,
    image_files,
    labelled_files,
    require_classes,
    split_of,
    splits_among,
    unlabelled_file,
)
from plainloop.data.pipeline.targets import class_indices
from plainloop.data.source import Rows, Source, chunks, hash_bytes, plain
from plainloop.data.spec import READ_RULE, Spec

DEPTH_SAMPLES = 32


def images(
    path: str,
    size: PositiveInt = 64,
    channels: Literal[1, 3] = 3,
    group: str | None = None,
    labels: str | None = None,
    target: str | int | list[str | int] | None = None,
    header: Literal["auto"] | bool = "auto",
    separator: str | None = None,
    encoding: str = "utf-8",
    decimal: Literal["auto", "point", "comma"] = "auto",
    spellings: Literal["auto", "keep", "merge"] = "auto",
    task: Task = "classification",
    trained_spec: Spec | None = None,
) -> Source:
    """The keys from `target` to `spellings` say how to read the table of `labels`, as they do for data=table."""
    root = Path(path)
    read_rule = trained_spec.read_rule if trained_spec else READ_RULE
    all_names = image_files(root)
    notes: list[str] = []
    if labels:
        from plainloop.data.images.label_table import training_files  # only then is pyarrow imported

        keys: dict[str, Any] = {"header": header, "separator": separator, "encoding": encoding}
        keys |= {"target": target, "decimal": decimal, "spellings": spellings}
        files, found = training_files(root / labels, all_names, keys, task, notes)
        targets = found.values
        classes = found.classes
    elif target is not None:
        raise UserError("data.target names a column in a table of labels. Add data.labels=FILE.csv")
    else:
        files = _files_by_folder(root, all_names, task, read_rule)
        classes = _classes(files)
        targets = class_indices([file.label for file in files], classes, plain)

    names = [file.name for file in files]
    left_out = set(all_names) - set(names)
    if left_out:
        reason = "without a label" if labels else "outside any class folder"
        notes.append(f"Left out {len(left_out):,} images {reason}, such as {min(left_out)}")
    raw = read_rule > 1 and _are_all_deep(root, names, notes)
    pixels = load_cached(root, names, Pixels((channels, size, size), raw, read_rule))
    groups = _groups(names, group) if group else None
    source = Source(pixels, targets, classes, given=_given_splits(files), groups=groups, names=names, notes=notes)
    source.origins = _file_hashes(root, names)
    if raw:
        source.encode = partial(_with_white, pixels)
    return source


def _files_by_folder(root: Path, names: list[str], task: Task, read_rule: int) -> list[LabelledFile]:
    files = labelled_files(names, read_rule)
    if task == "other" and names and all(split_of(file.label) for file in files) and (not files or splits_among(files)):
        return [unlabelled_file(name) for name in names]
    if not files or (task != "other" and read_rule > 1):
        require_classes(root, files)
    return files


def _are_all_deep(root: Path, names: list[str], notes: list[str]) -> bool:
    """A few files mostly show that they are not, without opening them all."""
    step = len(names) // DEPTH_SAMPLES + 1
    if not any(is_deep(root / name) for name in names[::step]):
        return False
    shallow = next((name for name in names if not is_deep(root / name)), None)
    if shallow:
        notes.append(f"Since {shallow} has 8 bits, the 16-bit and float images get 8 too; a dim one is stretched")
    return shallow is None


def _with_white(pixels: Rows, train: np.ndarray) -> tuple[Any, dict[str, Any]]:
    """Raw values have no set range, so white is the brightest pixel of the training split."""
    brightest = max(float(np.abs(chunk).max()) for chunk in chunks(pixels, train))
    return pixels, {"white": brightest or 1.0, "raw_pixels": True}


def _file_hashes(root: Path, names: list[str]) -> np.ndarray:
    """They stay the same at another data.size."""
    hashes = []
    for name in names:
        stat = os.stat(f"{root}/{name}")
        hashes.append(hash_bytes(repr((name, stat.st_size, stat.st_mtime_ns)).encode()))
    return np.array(hashes, np.uint64)


def _classes(files: list[LabelledFile]) -> list[str]:
    """Folders whose names differ only in case or spacing are one class."""
    spellings = {plain(file.label): file.label for file in files if file.split == "train"}
    return sorted(spellings.values())


def _given_splits(files: list[LabelledFile]) -> dict[str, np.ndarray]:
    given = {}
    for split in ("val", "test"):
        rows = np.flatnonzero([file.split == split for file in files])
        if len(rows) > 0:
            given[split] = rows
    return given


def _groups(names: list[str], pattern: str) -> np.ndarray:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise UserError(f"data.group={pattern} is not a regular expression: {error}.") from None
    groups = []
    for name in names:
        match = expression.search(name)
        if match is None:
            raise UserError(f"data.group={pattern} does not match {name}. It is a regular expression for every path.")
        if match.lastindex is None:  # no part in parentheses
            groups.append(match.group())
        else:
            groups.append(match.group(match.lastindex))
    return np.array(groups)
