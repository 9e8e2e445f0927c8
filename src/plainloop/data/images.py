"""`data=images`: a folder per class, decoded once into a cache."""

import io
import math
import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import joblib
import numpy as np
from filelock import FileLock
from PIL import Image, ImageCms, ImageOps
from pydantic import PositiveInt
from tqdm import tqdm

from plainloop.base.errors import UserError
from plainloop.base.settings import Task
from plainloop.data.pipeline.stores import Mapped, open_array
from plainloop.data.pipeline.targets import class_indices
from plainloop.data.source import CHUNK_BYTES, Source, cache_folder, hash_bytes, plain

SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".jfif",
    ".png",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".ppm",
    ".pgm",
    ".avif",
    ".heic",
    ".heif",
)
SPLIT_OF_FOLDER = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(slots=True)
class LabelledFile:
    name: str  # its path below data.path
    split: str
    label: str


def images(
    path: str,
    size: PositiveInt = 64,
    channels: Literal[1, 3] = 3,
    group: str | None = None,
    task: Task = "classification",
) -> Source:
    root = Path(path)
    all_names = image_files(root)
    files = _labelled_files(all_names)
    if task == "other" and (not files or all(file.label.lower() in SPLIT_OF_FOLDER for file in files)):
        files = [_unlabelled_file(name) for name in all_names]
    if not files:
        raise UserError(
            f"{root} has no images in class folders. Lay them out as {root.name}/CLASS/photo.jpg; or, for work "
            "without labels, use a loss whose task is 'other', or loss=none."
        )
    names = [file.name for file in files]
    notes = []
    left_out = set(all_names) - set(names)
    if left_out:
        notes.append(f"Left out {len(left_out):,} images outside any class folder, such as {min(left_out)}")
    classes = _classes(files)
    labels = class_indices([file.label for file in files], classes, plain)
    pixels = _load_cached(root, names, (channels, size, size))
    groups = _groups(names, group) if group else None
    source = Source(pixels, labels, classes, given=_given_splits(files), groups=groups, names=names, notes=notes)
    source.origins = _file_hashes(root, names)
    return source


def _file_hashes(root: Path, names: list[str]) -> np.ndarray:
    """They stay the same at another data.size."""
    hashes = []
    for name in names:
        stat = os.stat(f"{root}/{name}")
        hashes.append(hash_bytes(repr((name, stat.st_size, stat.st_mtime_ns)).encode()))
    return np.array(hashes, np.uint64)


def image_files(root: Path) -> list[str]:
    """Sorted paths below `root`, without hidden files and what archivers and file managers leave behind."""
    if not root.is_dir():
        raise UserError(f"{root} is not a folder. Give the folder that holds the images.")
    found = []
    for folder, subfolders, files in os.walk(root, followlinks=True):
        # os.walk enters only the folders that stay in this list.
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__MACOSX", "@eaDir"))]
        parents = Path(folder).relative_to(root).parts
        for name in files:
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                found.append("/".join([*parents, name]))
    return sorted(found)


def _labelled_files(names: list[str]) -> list[LabelledFile]:
    """The files in SPLIT/CLASS/ if there is a training folder with classes in it, else those in CLASS/."""
    in_split_folders = []
    in_class_folders = []
    for name in names:
        folders = name.split("/")[:-1]
        if len(folders) >= 1:
            in_class_folders.append(LabelledFile(name, split="train", label=folders[0]))
        if len(folders) >= 2 and folders[0].lower() in SPLIT_OF_FOLDER:
            in_split_folders.append(LabelledFile(name, split=SPLIT_OF_FOLDER[folders[0].lower()], label=folders[1]))
    if any(file.split == "train" for file in in_split_folders):
        return in_split_folders
    return in_class_folders


def _unlabelled_file(name: str) -> LabelledFile:
    """It lies loose, or directly in a split's folder."""
    folder, _, _ = name.partition("/")
    return LabelledFile(name, split=SPLIT_OF_FOLDER.get(folder.lower(), "train"), label="")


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
            raise UserError(f"data.group={pattern} does not match {name}. It must match every file.")
        if match.lastindex is None:  # no part in parentheses
            groups.append(match.group())
        else:
            groups.append(match.group(match.lastindex))
    return np.array(groups)


def decode(path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """The picture as a viewer shows it, scaled to cover `shape` and cropped at its centre."""
    channels, height, width = shape
    with Image.open(path) as file:
        file.draft(None, (2 * max(shape), 2 * max(shape)))  # a JPEG can decode straight to a smaller size
        image = ImageOps.exif_transpose(file)
    if image.mode.startswith(("I", "F")):  # integers of 16 or 32 bits, or floats
        image = _to_8_bits(image)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _to_srgb(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    image = ImageOps.fit(image, (width, height))
    pixels = np.asarray(image).reshape(height, width, -1)
    return pixels.transpose(2, 0, 1)


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion would clip the values to white instead of scaling them."""
    values = np.asarray(image, float)
    if image.mode != "F":
        white = 65535
    elif values.max() <= 1:
        white = 1
    else:
        white = 255
    scaled = (values * 255 / white).round().clip(0, 255)
    return Image.fromarray(scaled.astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = io.BytesIO(image.info["icc_profile"])
    converted = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    assert converted is not None  # it is None only when converting in place
    return converted


def decode_all(root: Path, names: list[str], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Chunks of images, in order. Pillow decodes outside the interpreter lock, so threads fill the cores."""
    chunk_size = CHUNK_BYTES // math.prod(shape)
    chunk_size = min(max(chunk_size, 32), 512)
    decode_file = partial(_pixels_or_failure, root, shape)
    failures = []
    bar = tqdm(total=len(names), desc="Decoding", unit="image", leave=False, disable=None)
    with bar, ThreadPoolExecutor(joblib.cpu_count()) as pool:
        for start in range(0, len(names), chunk_size):
            results = list(pool.map(decode_file, names[start : start + chunk_size]))
            failures += [result for result in results if isinstance(result, str)]
            bar.update(len(results))
            if not failures:  # after one, decoding goes on only to name them all
                yield np.stack(results)
    if failures:
        listed = "\n  ".join(failures[:20])
        raise UserError(f"{len(failures)} images cannot be read. Remove or convert them:\n  {listed}")


def _pixels_or_failure(root: Path, shape: tuple[int, ...], name: str) -> np.ndarray | str:
    path = root / name
    try:
        return decode(path, shape)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, ImageCms.PyCMSError) as error:
        cause, _, _ = str(error).partition("'")  # the quoted part repeats the path
        return f"{path}: {cause.strip()}"


def _load_cached(root: Path, names: list[str], shape: tuple[int, ...]) -> np.ndarray | Mapped:
    """The cache keeps one file for each folder and shape, named after the version that it holds."""
    version = _version(root, names)
    folder_and_shape = hash_bytes(repr((root.resolve(), shape)).encode())
    cache = cache_folder() / "images"
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"{folder_and_shape:x}-{version:x}.npy"
    with FileLock(cache / f"{folder_and_shape:x}.lock"):  # one process decodes, the others wait
        if not path.exists():
            for stale in cache.glob(f"{folder_and_shape:x}-*"):
                stale.unlink()
            _write_cache(path, root, names, shape)
        return open_array(path)


def _version(root: Path, names: list[str]) -> int:
    """A hash of each file's size and times, and of this decoder's source: any change misses the cache."""
    files = []
    for name in names:
        try:
            stat = os.stat(f"{root}/{name}")
        except FileNotFoundError as error:
            raise UserError(f"{error.filename} is a broken link. Remove it.") from None
        files.append((name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return hash_bytes(repr(files).encode() + Path(__file__).read_bytes())


def _write_cache(path: Path, root: Path, names: list[str], shape: tuple[int, ...]) -> None:
    """An .npy file, written a chunk at a time because the images may not fit in memory."""
    header = {"descr": np.dtype(np.uint8).str, "fortran_order": False, "shape": (len(names), *shape)}
    unfinished = path.with_suffix(".partial")
    with unfinished.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for chunk in decode_all(root, names, shape):
            file.write(chunk.tobytes())
    unfinished.replace(path)
