"""The files behind `run.log_images`, `run.log_text` and `run.log_histogram`."""

import io
import json
import math
import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from plainloop.base.errors import UserError
from plainloop.runs.curves import png
from plainloop.runs.files import write_atomic

MAX_IMAGES = 1024
BINS = 64


def save_images(folder: Path, name: str, step: int, images: Tensor | np.ndarray) -> Path:
    """Bytes are shown as they are. Other values are stretched, so that the lowest is black and the highest white."""
    from torchvision.utils import save_image

    batch = torch.as_tensor(images).detach().cpu()
    given_shape = tuple(batch.shape)
    if batch.ndim == 2 or (batch.ndim == 3 and len(batch) in (1, 3)):
        batch = batch[None]  # one image
    if batch.ndim == 3:
        batch = batch[:, None]  # grey images
    if batch.ndim != 4 or batch.shape[1] not in (1, 3) or not 0 < len(batch) <= MAX_IMAGES:
        raise UserError(
            f"run.log_images: {name} has the shape {given_shape}. "
            f"Give one image or up to {MAX_IMAGES:,}, as (count, channels, height, width) with 1 or 3 channels."
        )

    are_bytes = batch.dtype == torch.uint8
    pixels = batch / 255 if are_bytes else batch.float().nan_to_num()
    picture = io.BytesIO()
    save_image(pixels, picture, format="png", nrow=math.ceil(math.sqrt(len(batch))), normalize=not are_bytes)
    path = _path(folder / "pictures", name, step, ".png")
    write_atomic(path, picture.getvalue())
    return path


def save_text(folder: Path, name: str, step: int, text: str) -> None:
    write_atomic(_path(folder / "texts", name, step, ".txt"), text)


def save_histogram(folder: Path, name: str, step: int, values: Tensor | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the counts and the bins' edges. Values that are not finite are left out."""
    from matplotlib.figure import Figure

    numbers = torch.as_tensor(values).detach().cpu().double()
    counts, edges = np.histogram(numbers[numbers.isfinite()].numpy(), BINS)
    content = {"step": step, "counts": counts.tolist(), "edges": edges.tolist()}
    write_atomic(_path(folder / "histograms", name, step, ".json"), json.dumps(content) + "\n")

    figure = Figure(figsize=(5, 3))
    figure.subplots().stairs(counts, edges, fill=True)
    write_atomic(_path(folder / "histograms", name, step, ".png"), png(figure))
    return counts, edges


def _path(folder: Path, name: str, step: int, suffix: str) -> Path:
    folder.mkdir(exist_ok=True)
    safe_name = re.sub(r"[^\w.-]+", "_", name)
    return folder / f"{safe_name}-{step:07}{suffix}"
