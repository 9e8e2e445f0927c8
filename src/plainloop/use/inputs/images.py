"""New inputs from an image, a folder of images, or a table that labels the images beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from plainloop.base.errors import UserError
from plainloop.data.images.decoding import Pixels, decode_all
from plainloop.data.images.folders import image_files, split_of
from plainloop.data.pipeline.targets import class_indices
from plainloop.data.source import plain
from plainloop.data.spec import Spec
from plainloop.use.inputs.chunk import Chunk


def read_images(path: Path, spec: Spec, labelled: bool) -> Iterator[Chunk]:
    if path.is_dir():
        root = path
        names = image_files(path)
    else:
        root = path.parent
        names = [path.name]
    if labelled and names:
        return _chunks(root, names, _folder_targets(root, names, spec), spec)
    return _chunks(root, names, None, spec)


def read_label_table(table: Path, spec: Spec, data_config: dict[str, Any], notes: list[str]) -> Iterator[Chunk]:
    from plainloop.data.images.label_table import scored_files  # only then is pyarrow imported

    names, labels = scored_files(table, image_files(table.parent), data_config, spec.classes, notes)
    return _chunks(table.parent, names, labels.values, spec)


def _chunks(root: Path, names: list[str], targets: np.ndarray | None, spec: Spec) -> Iterator[Chunk]:
    start = 0
    for pixels in decode_all(root, names, Pixels(tuple(spec.input_shape), spec.raw_pixels, spec.read_rule)):
        part = slice(start, start + len(pixels))
        start += len(pixels)
        if spec.white and spec.white != 255 and not spec.raw_pixels:  # another range, such as the digits' 0 to 16
            pixels = pixels * np.float32(spec.white / 255)
        if targets is None:
            yield Chunk(pixels, keys={"file": np.array(names[part])})
        else:
            yield Chunk(pixels, targets[part], names[part])


def _folder_targets(root: Path, names: list[str], spec: Spec) -> np.ndarray:
    """A folder's name is its images' class or, in regression, their number."""
    by_table = "or give a table of labels as the input."
    outside_folders = [name for name in names if "/" not in name]
    if outside_folders:
        raise UserError(
            f"{root / outside_folders[0]} has no label. Put each image in a folder named after its class, {by_table}"
        )
    folders = [name.split("/")[0] for name in names]
    if spec.classes:
        is_split = split_of(folders[0]) and plain(folders[0]) not in map(plain, spec.classes)
        if is_split:
            raise UserError(f"{root} holds splits, not classes. Give one of them, such as {root / folders[0]}")
        return class_indices(folders, spec.classes, plain)
    try:
        return np.array(folders, float)
    except ValueError:
        raise UserError(f"This run predicts numbers. Name each folder in {root} after its number, {by_table}") from None
