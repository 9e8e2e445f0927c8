"""The built-in data sets."""

import gzip
import tarfile
import tempfile
import textwrap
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
                _unpack_cifar10(folder, unpacked / CIFAR10.base_folder)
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
    destination.mkdir()
    with tarfile.open(folder / CIFAR_ARCHIVE) as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content:  # only its last name is used, so that no archive can write elsewhere
                (destination / Path(member.name).name).write_bytes(content.read())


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
    """torchvision knows the addresses and the checksums."""
    from torchvision import datasets

    from plainloop.data.download import download

    published = getattr(datasets, name)
    try:
        for file in files:
            if name == "CIFAR10":
                download([published.url], root / file, published.tgz_md5)
            else:
                urls = [mirror + file.name for mirror in published.mirrors]
                download(urls, root / file, md5=dict(published.resources)[file.name])
    except OSError as error:
        cause = textwrap.shorten(str(error), 160)
        file_names = ", ".join(file.name for file in files)
        raise UserError(
            f"{name} is not in {root}, and downloading it failed ({cause}). Repeat the command to go on from there, "
            f"put {file_names} in {(root / files[0]).parent}, or set data.root."
        ) from None
