"""New inputs from an image or a folder of images."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from plainloop.base.errors import UserError
from plainloop.data.images import decode_all, image_files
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
    outside_folders = [name for name in names if "/" not in name]
    if labelled and outside_folders:
        raise UserError(f"{root / outside_folders[0]} has no label. Put each image in a folder named after its class.")

    start = 0
    for pixels in decode_all(root, names, tuple(spec.input_shape)):
        chunk_names = names[start : start + len(pixels)]
        start += len(pixels)
        if spec.white and spec.white != 255:  # the run was trained on another range, such as the digits' 0 to 16
            pixels = pixels * np.float32(spec.white / 255)
        if labelled:
            yield Chunk(pixels, _targets(chunk_names, spec), chunk_names)
        else:
            yield Chunk(pixels, names=chunk_names)


def _targets(names: list[str], spec: Spec) -> np.ndarray:
    """A folder's name is its images' class or, in regression, their number."""
    folders = [name.split("/")[0] for name in names]
    if spec.classes:
        return class_indices(folders, spec.classes, plain)
    return np.array(folders, float)
