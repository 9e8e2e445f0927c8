"""`data=images`: a folder per class, decoded once into a cache."""

import io
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal

import joblib
import numpy as np
from filelock import FileLock
from PIL import Image, ImageCms, ImageOps
from pydantic import PositiveInt
from tqdm import tqdm

from plainloop.base.errors import UserError
from plainloop.data.pipeline.stores import open_array
from plainloop.data.pipeline.targets import class_indices
from plainloop.data.source import CHUNK_BYTES, Source, cache_folder, hash_bytes, plain

SUFFIXES = tuple(f".{s}" for s in "jpg jpeg jfif png bmp gif webp tif tiff ppm pgm avif heic heif".split())  # noqa: SIM905
SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val"}
SPLITS |= {"test": "test", "testing": "test"}


def images(path: str, size: PositiveInt = 64, channels: Literal[1, 3] = 3, group: str | None = None) -> Source:
    root = Path(path)
    names = image_files(root)
    parts = [name.split("/") for name in names]
    presplit = any(SPLITS.get(p[0].lower()) == "train" and len(p) > 2 for p in parts)
    placed = {
        name: (SPLITS[p[0].lower()], p[1]) if presplit else ("train", p[0])
        for name, p in zip(names, parts)
        if len(p) > 1 + presplit and (not presplit or p[0].lower() in SPLITS)
    }
    if not placed:
        raise UserError(f"{root} has no images in class folders. Lay them out as {root.name}/CLASS/photo.jpg.")
    outside = [name for name in names if name not in placed]
    notes = [f"Left out {len(outside):,} images outside any class folder, such as {name}" for name in outside[:1]]
    classes = list({plain(label): label for split, label in placed.values() if split == "train"}.values())
    classes.sort()
    labels = class_indices([label for _, label in placed.values()], classes, plain)
    splits, names = np.array([split for split, _ in placed.values()]), list(placed)
    given = {split: np.flatnonzero(splits == split) for split in ("val", "test") if split in splits}
    pixels = _cached(root, names, (channels, size, size))
    return Source(pixels, labels, classes, given, _groups(names, group), names, notes=notes)


def _groups(names: list[str], pattern: str | None) -> np.ndarray | None:
    try:
        matches = [re.search(pattern, name) for name in names] if pattern else []
    except re.error as error:
        raise UserError(f"data.group={pattern} is not a regular expression: {error}.") from None
    if None in matches:
        raise UserError(f"data.group={pattern} does not match {names[matches.index(None)]}. It must match every file.")
    return np.array([match[match.lastindex or 0] for match in matches if match]) if pattern else None


def image_files(root: Path) -> list[str]:
    """Sorted paths below `root`, without hidden files and what archivers and file managers leave behind."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give the folder that holds the images.")
    found = []
    for folder, below, files in os.walk(root, followlinks=True):
        below[:] = [name for name in below if not name.startswith((".", "__MACOSX", "@eaDir"))]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        found += [prefix + name for name in files if name.lower().endswith(SUFFIXES) and not name.startswith(".")]
    return sorted(found)


def decode(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The picture as a viewer shows it, scaled to cover `shape` and cropped at its centre."""
    channels, height, width = shape
    with Image.open(path) as file:
        file.draft(None, (2 * max(shape), 2 * max(shape)))  # a JPEG can decode straight to a smaller size
        image: Any = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        values = np.asarray(image, float)
        white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
        image = Image.fromarray((values * 255 / white).round().clip(0, 255).astype(np.uint8))
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        profile = io.BytesIO(image.info["icc_profile"])
        image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = ImageOps.fit(image.convert("L" if channels == 1 else "RGB"), (width, height))
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def decode_all(root: Path, names: list[str], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Chunks of images, in order. Pillow decodes outside the interpreter lock, so threads fill the cores."""

    def attempt(name: str) -> np.ndarray | str:
        try:
            return decode(root / name, shape)
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, ImageCms.PyCMSError) as error:
            return f"\n  {root / name}: {str(error).partition(chr(39))[0].strip()}"

    size, failures = min(512, max(32, CHUNK_BYTES // int(np.prod(shape)))), []
    bar = tqdm(total=len(names), desc="Decoding", unit="image", leave=False, disable=None)
    with bar, ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for start in range(0, len(names), size):
            chunk = list(pool.map(attempt, names[start : start + size]))
            failures += [item for item in chunk if isinstance(item, str)]
            bar.update(len(chunk))
            if not failures:
                yield np.stack(chunk)
    if failures:
        raise UserError(f"{len(failures)} images cannot be read. Remove or convert them:{''.join(failures[:20])}")


def _cached(root: Path, names: list[str], shape: tuple[int, ...]) -> Any:
    """The cache's name holds each file's size and times, and this decoder's source: any change misses it."""
    try:
        stats = [os.stat(f"{root}/{name}") for name in names]
    except FileNotFoundError as error:
        raise UserError(f"{error.filename} is a broken link. Remove it.") from None
    contents = repr([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in zip(names, stats)])
    stem = cache_folder() / "images" / f"{hash_bytes(repr((root.resolve(), shape)).encode()):x}"
    path = Path(f"{stem}-{hash_bytes(contents.encode() + Path(__file__).read_bytes()):x}.npy")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{stem}.lock"):  # one process decodes, the others wait
        if not path.exists():
            for stale in path.parent.glob(f"{stem.name}-*"):
                stale.unlink()
            with path.with_suffix(".partial").open("wb") as file:
                header = {"descr": "|u1", "fortran_order": False, "shape": (len(names), *shape)}
                np.lib.format.write_array_header_1_0(file, header)
                file.writelines(chunk.tobytes() for chunk in decode_all(root, names, shape))
            path.with_suffix(".partial").replace(path)
        return open_array(path)
