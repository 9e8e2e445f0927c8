"""last.pt and best.pt."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from plainloop.base.errors import UserError
from plainloop.runs.files import write_atomic


def path_of(folder: Path, name: str) -> Path:
    return folder / "checkpoints" / f"{name}.pt"


def save(folder: Path, checkpoint: dict[str, Any], names: list[str]) -> None:
    buffer = io.BytesIO()  # torch would hide a full disk behind a RuntimeError
    torch.save(checkpoint, buffer)
    path_of(folder, "last").parent.mkdir(exist_ok=True)
    for name in names:
        write_atomic(path_of(folder, name), buffer.getvalue(), durable=True)


def load(folder: Path, name: str) -> dict[str, Any]:
    path, other = path_of(folder, name), path_of(folder, "best" if name == "last" else "last")
    mend = f"To go on from {other.name} instead, copy it over {path.name}." if other.exists() else "Train first."
    if not path.exists():
        raise UserError(f"{path} does not exist. {mend}")
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch.load does not verify the checksums
                raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UserError(f"{path} holds Python objects, not just weights. They could run code: not opened.") from None
    except (zipfile.BadZipFile, RuntimeError, EOFError):
        raise UserError(f"{path} is truncated or damaged. {mend}") from None
