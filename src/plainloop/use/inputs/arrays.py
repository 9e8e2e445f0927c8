"""New inputs from an array, an .npy file or an .npz file."""

import math
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from plainloop.base.errors import UserError
from plainloop.data import arrays
from plainloop.data.pipeline.stores import Mapped
from plainloop.data.pipeline.targets import class_indices
from plainloop.data.source import chunks
from plainloop.data.spec import Spec
from plainloop.use.inputs.chunk import Chunk


def read_array(array: object, spec: Spec) -> Iterator[Chunk]:
    return _in_chunks(np.asarray(array), None, spec)


def read_array_file(path: Path, spec: Spec, data_config: dict[str, Any], labelled: bool) -> Iterator[Chunk]:
    if path.suffix.lower() == ".npz":
        return _read_npz(path, spec, data_config, labelled)
    if labelled:
        raise UserError("A .npy file has no labels. Save both with np.savez(FILE, x=inputs, y=targets).")
    with arrays.reading(path):
        arrays.check_signature(path)
        rows = Mapped(path)
    return _in_chunks(rows, None, spec)


def _read_npz(path: Path, spec: Spec, data_config: dict[str, Any], labelled: bool) -> Iterator[Chunk]:
    targets = None
    with arrays.reading(path):
        arrays.check_signature(path)
        with np.load(path) as archive:
            rows = _pick_inputs(archive, data_config)
            if labelled:
                targets = _pick_targets(archive, data_config)
    if targets is not None:
        if len(targets) != len(rows):
            raise UserError(f"The file has {len(rows):,} inputs but {len(targets):,} targets. They must pair up.")
        if spec.classes and not spec.per_element:
            targets = _class_indices(targets, spec.classes, data_config)
    return _in_chunks(rows, targets, spec)


def _pick_inputs(archive: NpzFile, data_config: dict[str, Any]) -> np.ndarray:
    names = [data_config.get("inputs") or "x", *arrays.INPUT_KEYS]
    if len(archive.files) == 1:  # a lone array is the inputs, whatever its name
        names += archive.files
    return arrays.pick(archive, chosen=None, usual=names, option="data.inputs")


def _pick_targets(archive: NpzFile, data_config: dict[str, Any]) -> np.ndarray:
    names = [data_config.get("target") or "y", *arrays.TARGET_KEYS]
    return arrays.pick(archive, chosen=None, usual=names, option="data.target")


def _class_indices(labels: np.ndarray, classes: list[str], data_config: dict[str, Any]) -> np.ndarray:
    """Labels are class names. Integers may also be positions, as torchvision numbers a data set's classes."""
    are_integers = labels.dtype.kind in "iu"  # signed or unsigned
    could_be_names = any(name.isdigit() for name in classes)
    if are_integers and not could_be_names and not _trained_on_arrays(data_config):
        positions = [str(position) for position in range(len(classes))]
        return class_indices(labels, positions)
    return class_indices(labels, classes)


def _trained_on_arrays(data_config: dict[str, Any]) -> bool:
    """Such a run's classes were the labels in its own file, and nothing ever gave them numbers."""
    try:
        return pkgutil.resolve_name(data_config["_target_"]) is arrays.arrays
    except (ImportError, AttributeError):  # a user's own source need not be installed where new inputs are scored
        return False


def _in_chunks(rows: np.ndarray | Mapped, targets: np.ndarray | None, spec: Spec) -> Iterator[Chunk]:
    if len(rows) == 0:
        return
    start = 0
    for part in chunks(rows, np.arange(len(rows))):
        inputs = _like_training_inputs(part, spec)
        if targets is None:
            yield Chunk(inputs)
        else:
            yield Chunk(inputs, targets[start : start + len(part)])
        start += len(part)


def _like_training_inputs(rows: np.ndarray, spec: Spec) -> np.ndarray:
    """The rows in the training data's shape and type, if they are plainly the same kind of thing."""
    _check_pixel_range(rows, spec)
    shape = tuple(spec.input_shape)
    tokens = spec.input_dtype == "int64"
    converted = arrays.as_inputs(rows, tokens)
    inputs = _in_shape(converted, shape, tokens)
    if inputs is None:  # `as_inputs` may have mistaken the rows for images, and added or moved an axis
        inputs = _in_shape(rows.astype(converted.dtype), shape, tokens)
    if inputs is None:
        sizes = ", ".join(str(size) for size in shape)
        raise UserError(f"The input has the shape {rows.shape}, but this run takes (N, {sizes}).")
    if spec.mean:  # normalising will convert them
        return inputs
    return inputs.astype(spec.input_dtype)


def _check_pixel_range(rows: np.ndarray, spec: Spec) -> None:
    if spec.white is None or spec.white <= 1:
        return
    if np.issubdtype(rows.dtype, np.floating) and rows.size > 0 and 0 < rows.max() <= 1:
        raise UserError(f"This run was trained on pixels from 0 to {spec.white:g}, but these end at 1. Scale them up.")


def _in_shape(rows: np.ndarray, shape: tuple[int, ...], tokens: bool) -> np.ndarray | None:
    """The rows as samples of this `shape`, or None if they are something else."""
    sample_shape = rows.shape[1:]
    has_one_channel = shape[0] == 1
    is_flattened = sample_shape == (math.prod(shape),)
    lacks_channel_axis = sample_shape == shape[1:]
    if has_one_channel and (is_flattened or lacks_channel_axis):
        return rows.reshape(-1, *shape)
    if sample_shape == shape:
        return rows
    if tokens and len(sample_shape) == len(shape):  # a sequence of tokens may have any length
        return rows
    return None
