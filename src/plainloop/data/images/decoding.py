"""An image's file to its pixels."""

import io
import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import joblib
import numpy as np
from PIL import Image, ImageCms, ImageOps
from tqdm import tqdm

from plainloop.base.errors import UserError
from plainloop.data.source import CHUNK_BYTES
from plainloop.data.spec import READ_RULE

UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError, ImageCms.PyCMSError)
DIM = 1 / 16  # a deep image that is nowhere brighter than this would keep only a few of 256 levels


@dataclass(frozen=True)
class Pixels:
    """What a run makes of each image."""

    shape: tuple[int, ...]  # channels, height, width
    raw: bool = False  # a deep image's own values as float32, not bytes
    read_rule: int = READ_RULE

    @property
    def dtype(self) -> type:
        return np.float32 if self.raw else np.uint8


def is_deep(path: Path) -> bool:
    """Whether it holds floats, or integers of 16 or 32 bits, as a microscope's or a scanner's file does."""
    try:
        with Image.open(path) as image:
            return _has_deep_mode(image)
    except UNREADABLE:
        return False  # decoding names it


def _has_deep_mode(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def decode(path: Path, pixels: Pixels) -> np.ndarray:
    """The picture as a viewer shows it, scaled to cover the shape and cropped at its centre."""
    channels, height, width = pixels.shape
    with Image.open(path) as file:
        file.draft(None, (2 * max(pixels.shape), 2 * max(pixels.shape)))  # a JPEG can decode straight to a smaller size
        image = ImageOps.exif_transpose(file)
        if pixels.raw and getattr(file, "n_frames", 1) > 1:
            raise ValueError("it is a stack of several pages; save each on its own, or use data=arrays")
    if pixels.raw:
        values = np.asarray(ImageOps.fit(_as_floats(image), (width, height)))
        return np.stack([values] * channels)

    if _has_deep_mode(image):
        image = _to_8_bits(image, may_stretch=pixels.read_rule > 1)
    if image.mode == "CMYK" and image.info.get("icc_profile"):
        image = _to_srgb(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    image = ImageOps.fit(image, (width, height))
    return np.asarray(image).reshape(height, width, -1).transpose(2, 0, 1)


def _as_floats(image: Image.Image) -> Image.Image:
    if not _has_deep_mode(image):
        raise ValueError("it has 8 bits, but the run was trained on the raw values of 16-bit or float images")
    values = np.asarray(image, np.float32)
    if not np.isfinite(values).all():
        raise ValueError("some pixels are NaN or infinite")
    return Image.fromarray(values)


def _to_8_bits(image: Image.Image, may_stretch: bool) -> Image.Image:
    """Pillow's own conversion would clip the values to white instead of scaling them."""
    values = np.asarray(image, float)
    black = 0
    if image.mode != "F":
        white = 65535
    elif values.max() <= 1:
        white = 1
    else:
        white = 255
    fits = values.min() >= 0 and DIM * white < values.max() <= white
    if may_stretch and not fits:
        values = np.asarray(_as_floats(image), float)
        if values.min() < values.max():
            black = values.min()
            white = values.max()
    scaled = ((values - black) * 255 / (white - black)).round().clip(0, 255)
    return Image.fromarray(scaled.astype(np.uint8))


def _to_srgb(image: Image.Image) -> Image.Image:
    profile = io.BytesIO(image.info["icc_profile"])
    converted = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    assert converted is not None  # it is None only when converting in place
    return converted


def decode_all(root: Path, names: list[str], pixels: Pixels) -> Iterator[np.ndarray]:
    """Chunks of images, in order. Pillow decodes outside the interpreter lock, so threads fill the cores."""
    chunk_size = CHUNK_BYTES // math.prod(pixels.shape)
    chunk_size = min(max(chunk_size, 32), 512)
    decode_file = partial(_pixels_or_failure, root, pixels)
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


def _pixels_or_failure(root: Path, pixels: Pixels, name: str) -> np.ndarray | str:
    path = root / name
    try:
        return decode(path, pixels)
    except UNREADABLE as error:
        cause, _, _ = str(error).partition("'")  # the quoted part repeats the path
        return f"{path}: {cause.strip()}"
