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
DOWNLOAD_TIMEOUT_SECONDS = 8


def digits() -> Source:
    """scikit-learn's file, read directly: importing scikit-learn takes as long as this data set takes to train."""
    path = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(path), delimiter=",")
    images = rows[:, :64].reshape(-1, 1, 8, 8).astype(np.float32)
    labels = rows[:, 64].astype(int)
    return Source(images, labels, classes=DIGITS, white=16)


def mnist(root: str | None = None) -> Source:
    return _idx_source("MNIST", _data_folder(root), DIGITS)


def fashion_mnist(root: str | None = None) -> Source:
    return _idx_source("FashionMNIST", _data_folder(root), CLOTHES)


def cifar10(root: str | None = None) -> Source:
    from torchvision.datasets import CIFAR10

    folder = _data_folder(root)
    with tempfile.TemporaryDirectory() as scratch:  # the root may be read-only
        try:
            if (folder / CIFAR10.base_folder).is_dir():
                unpacked = folder
            else:
                unpacked = Path(scratch)
                _unpack_cifar10(folder, unpacked)
            train = CIFAR10(unpacked, train=True)
            test = CIFAR10(unpacked, train=False)
        except (RuntimeError, tarfile.TarError, EOFError, zlib.error):
            raise UserError(f"CIFAR-10 in {folder} is damaged. Delete it, and it is downloaded again.") from None
    return _with_test_split(
        train_images=_channels_first(train.data),
        train_labels=np.array(train.targets),
        test_images=_channels_first(test.data),
        test_labels=np.array(test.targets),
        classes=train.classes,
    )


def _data_folder(root: str | None) -> Path:
    return Path(root or cache_folder()).expanduser()


def _unpack_cifar10(folder: Path, destination: Path) -> None:
    if not (folder / CIFAR_ARCHIVE).is_file():
        _download("CIFAR10", folder, [Path(CIFAR_ARCHIVE)])
    with tarfile.open(folder / CIFAR_ARCHIVE) as archive:
        archive.extractall(destination, filter="data")


def _channels_first(images: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


def _with_test_split(
    train_images: np.ndarray,
    train_labels: np.ndarray,
    test_images: np.ndarray,
    test_labels: np.ndarray,
    classes: list[str],
) -> Source:
    images = np.concatenate([train_images, test_images])
    labels = np.concatenate([train_labels, test_labels])
    test_rows = np.arange(len(train_labels), len(labels))
    return Source(images, labels, classes=classes, given={"test": test_rows}, official=True)


def _idx_source(name: str, root: Path, classes: list[str]) -> Source:
    """Read the files in place. torchvision would unpack them, which a read-only folder does not allow."""
    paths = []
    missing = []
    for file in IDX_FILES:
        archive = Path(name, "raw", f"{file}-ubyte.gz")
        path = root / archive.with_suffix("")
        if not path.is_file():
            path = root / archive
        if not path.is_file():
            missing.append(archive)
        paths.append(path)
    if missing:
        _download(name, root, missing)
    train_images, test_images, train_labels, test_labels = [_read_idx(path) for path in paths]
    return _with_test_split(train_images[:, None], train_labels, test_images[:, None], test_labels, classes)


def _read_idx(path: Path) -> np.ndarray:
    """An IDX file's fourth byte counts its axes. Their lengths follow as big-endian integers, and then the values."""
    try:
        data = path.read_bytes()
        if path.suffix == ".gz":
            data = gzip.decompress(data)
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
        return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, IndexError):
        raise UserError(f"{path} is damaged. Delete it, and it is downloaded again.") from None


def _download(name: str, root: Path, files: list[Path]) -> None:
    """Download into a scratch folder and then move, so that a broken download leaves nothing behind."""
    from torchvision import datasets

    dataset_class = getattr(datasets, name)
    destination = (root / files[0]).parent
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)  # torchvision sets none, and would hang without a network
    try:
        destination.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            dataset_class(scratch, download=True)
            for file in files:
                Path(scratch, file).replace(root / file)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        file_names = ", ".join(file.name for file in files)
        raise UserError(
            f"{name} is not in {root}, and downloading it failed ({cause}). "
            f"Put {file_names} in {destination}, or set data.root."
        ) from None
    finally:
        socket.setdefaulttimeout(previous_timeout)
