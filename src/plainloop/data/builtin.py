"""The built-in data sets."""

import gzip
import socket
import tarfile
import tempfile
import zlib
from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from plainloop.base.errors import UserError
from plainloop.data.source import Source, cache_folder

IDX_FILES = ["train-images-idx3", "t10k-images-idx3", "train-labels-idx1", "t10k-labels-idx1"]
DIGITS = list("0123456789")
CLOTHES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
CIFAR_ARCHIVE = "cifar-10-python.tar.gz"


def digits() -> Source:
    """scikit-learn's file, read directly: importing scikit-learn takes as long as this data set takes to train."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(path), delimiter=",")
    return Source(rows[:, :64].reshape(-1, 1, 8, 8).astype(np.float32), rows[:, 64].astype(int), DIGITS, white=16)


def mnist(root: str | None = None) -> Source:
    return _idx_source("MNIST", Path(root or cache_folder()).expanduser(), DIGITS)


def fashion_mnist(root: str | None = None) -> Source:
    return _idx_source("FashionMNIST", Path(root or cache_folder()).expanduser(), CLOTHES)


def cifar10(root: str | None = None) -> Source:
    from torchvision.datasets import CIFAR10

    folder = Path(root or cache_folder()).expanduser()
    with tempfile.TemporaryDirectory() as scratch:  # the root may be read-only
        try:
            if not (folder / CIFAR10.base_folder).is_dir():
                if not (folder / CIFAR_ARCHIVE).is_file():
                    _download("CIFAR10", folder, [Path(CIFAR_ARCHIVE)])
                with tarfile.open(folder / CIFAR_ARCHIVE) as archive:
                    archive.extractall(scratch, filter="data")
            unpacked = folder if (folder / CIFAR10.base_folder).is_dir() else scratch
            train, test = CIFAR10(unpacked, train=True), CIFAR10(unpacked, train=False)
        except (RuntimeError, tarfile.TarError, EOFError, zlib.error):
            raise UserError(f"CIFAR-10 in {folder} is damaged. Delete it, and it is downloaded again.") from None
    images = [np.ascontiguousarray(part.data.transpose(0, 3, 1, 2)) for part in (train, test)]
    return _with_test_split(images, [np.array(train.targets), np.array(test.targets)], train.classes)


def _with_test_split(images: list[np.ndarray], labels: list[np.ndarray], classes: list[str]) -> Source:
    test = len(labels[0]) + np.arange(len(labels[1]))
    return Source(np.concatenate(images), np.concatenate(labels), classes, given={"test": test})


def _idx_source(name: str, root: Path, classes: list[str]) -> Source:
    """Read the files in place. torchvision would unpack them, which a read-only folder does not allow."""
    archives = [Path(name, "raw", f"{file}-ubyte.gz") for file in IDX_FILES]
    paths = [root / a.with_suffix("") if (root / a.with_suffix("")).is_file() else root / a for a in archives]
    if missing := [archive for archive, path in zip(archives, paths) if not path.is_file()]:
        _download(name, root, missing)
    train, test, *labels = map(_read_idx, paths)
    return _with_test_split([train[:, None], test[:, None]], labels, classes)


def _read_idx(path: Path) -> np.ndarray:
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError):
        raise UserError(f"{path} is damaged. Delete it, and it is downloaded again.") from None


def _download(name: str, root: Path, files: list[Path]) -> None:
    """Download beside the root and then move, so that a broken download leaves nothing behind."""
    from torchvision import datasets

    timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(8)
    try:
        (root / files[0]).parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            getattr(datasets, name)(scratch, download=True)
            for file in files:
                (scratch / file).replace(root / file)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"{name} is not in {root}, and downloading it failed ({str(error).strip().splitlines()[-1]}). "
            f"Put {', '.join(file.name for file in files)} in {(root / files[0]).parent}, or set data.root."
        ) from None
    finally:
        socket.setdefaulttimeout(timeout)
