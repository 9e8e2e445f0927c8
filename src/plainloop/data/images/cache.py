"""Images are decoded once, into an .npy file."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from plainloop.base.errors import UserError
from plainloop.data.images import decoding
from plainloop.data.images.decoding import Pixels
from plainloop.data.pipeline.stores import Mapped, open_array
from plainloop.data.source import cache_folder, hash_bytes


def load_cached(root: Path, names: list[str], pixels: Pixels) -> np.ndarray | Mapped:
    """The cache keeps one file for each folder and shape, named after the version that it holds."""
    version = _version(root, names)
    folder_and_shape = hash_bytes(repr((root.resolve(), pixels)).encode())
    cache = cache_folder() / "images"
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{folder_and_shape:x}-{version:x}.npy"
    with FileLock(cache / f"{folder_and_shape:x}.lock"):  # one process decodes, the others wait
        if not path.exists():
            for stale in cache.glob(f"{folder_and_shape:x}-*"):
                with suppress(PermissionError):  # on Windows, while another run reads it
                    stale.unlink()
            _write_cache(path, root, names, pixels)
        return open_array(path)


def _version(root: Path, names: list[str]) -> int:
    """A hash of each file's size and times, and of the decoder's source: any change misses the cache."""
    files = []
    for name in names:
        try:
            stat = os.stat(f"{root}/{name}")
        except FileNotFoundError as error:
            raise UserError(f"{error.filename} is a broken link. Remove it.") from None
        files.append((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return hash_bytes(repr(files).encode() + Path(decoding.__file__).read_bytes())


def _write_cache(path: Path, root: Path, names: list[str], pixels: Pixels) -> None:
    """An .npy file, written a chunk at a time because the images may not fit in memory."""
    header = {"descr": np.dtype(pixels.dtype).str, "fortran_order": False, "shape": (len(names), *pixels.shape)}
    unfinished = path.with_suffix(".partial")
    with unfinished.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in decoding.decode_all(root, names, pixels):
            file.write(chunk.tobytes())
    unfinished.replace(path)
