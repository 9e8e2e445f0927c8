"""Find the images below a folder, and read each one's split and class off its path."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from plainloop.base.errors import UserError, listed
from plainloop.base.quoting import override
from plainloop.data.source import plain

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
RARER_NAMES = {"dev": "val", "eval": "test", "evaluation": "test", "holdout": "test"}
FILLERS = re.compile(r"(datasets?|data|sets?|images?|imgs?|split)$")  # as in training_set or TestImages


@dataclass(slots=True)
class LabelledFile:
    name: str  # its path below data.path
    split: str
    label: str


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


@lru_cache(maxsize=1024)  # it is asked about the same few folders for every file
def split_of(folder: str) -> str | None:
    """The split that some word of its name stands for, as in seg_train, Training Set or val2017."""
    splits = [(SPLIT_OF_FOLDER | RARER_NAMES).get(word) for word in _words(folder)]
    return next(filter(None, splits), None)


def _is_only_a_split(folder: str) -> bool:
    """As test_set is. But test_tube may be a class."""
    return split_of(folder) is not None and len(_words(folder)) == 1


def _words(folder: str) -> list[str]:
    words = [FILLERS.sub("", word.lower()) for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", folder)]
    return [word for word in words if word]


def labelled_files(names: list[str], read_rule: int) -> list[LabelledFile]:
    """The files in SPLIT/CLASS/ or CLASS/SPLIT/ if there is such a training folder, else those in CLASS/."""
    paths = {name: name.split("/")[:-1] for name in names if "/" in name}  # each file's folders
    tops = sorted({folders[0] for folders in paths.values()})
    if read_rule == 1:
        splits = {top: SPLIT_OF_FOLDER[top.lower()] for top in tops if top.lower() in SPLIT_OF_FOLDER}
    else:
        splits = _split_folders(tops)

    in_splits = []
    for name, folders in paths.items():
        if read_rule > 1 and len(folders) >= 3 and folders[0] == folders[1]:  # unpacking doubled it: train/train/CLASS
            folders = folders[1:]
        if len(folders) >= 2 and folders[0] in splits:
            in_splits.append(LabelledFile(name, splits[folders[0]], label=folders[1]))
    if any(file.split == "train" for file in in_splits):
        return in_splits
    if read_rule == 1:
        return [LabelledFile(name, "train", label=folders[0]) for name, folders in paths.items()]

    # Class folders may lie beside test/CLASS/, or each hold a folder for each split.
    classes = {plain(top) for top in tops if top not in splits}
    held_out = {file.name: file for file in in_splits if plain(file.label) in classes}
    inner_splits = {_inner_split(folders) for folders in paths.values()}
    holds_splits = "train" in inner_splits and None not in inner_splits
    files = []
    for name, folders in paths.items():
        split = _inner_split(folders) if holds_splits else None
        files.append(held_out.get(name) or LabelledFile(name, split or "train", label=folders[0]))
    return files


def _split_folders(tops: list[str]) -> dict[str, str]:
    """Beside train/, a folder such as train_masks/ is no part of the split."""
    plainly_named = {split_of(top) for top in tops if _is_only_a_split(top)}
    splits = {}
    for top in tops:
        split = split_of(top)
        if split and (_is_only_a_split(top) or split not in plainly_named):
            splits[top] = split
    return splits


def _inner_split(folders: list[str]) -> str | None:
    if len(folders) >= 2 and _is_only_a_split(folders[1]):
        return split_of(folders[1])
    return None


def splits_among(files: list[LabelledFile]) -> list[str]:
    """The top folders that were taken for classes, but are splits. Beside bus/ and car/, train/ is a class."""
    labels = sorted({file.label for file in files if file.name.startswith(f"{file.label}/")})
    if any(file.split != "train" for file in files):
        return []
    named = [label for label in labels if split_of(label)]
    splits = {split_of(label) for label in named}
    if len(splits) >= 2 or (named and named == labels and all(_is_only_a_split(label) for label in named)):
        return named
    held_out = [label for label in named if _is_only_a_split(label) and split_of(label) != "train"]
    return held_out if len(labels) - len(named) >= 2 else []  # valid/ beside invalid/ alone is a class


def require_classes(root: Path, files: list[LabelledFile]) -> None:
    tables = sorted(path.name for path in root.glob("*") if path.suffix.lower() in (".csv", ".tsv", ".xlsx"))
    likeliest = min(tables, key=lambda name: split_of(name) != "train" and "label" not in name, default="FILE.csv")
    by_table = f"If a table gives the labels, add {override('data.labels', likeliest)}"
    if not files:
        raise UserError(
            f"{root} has no images in class folders. Lay them out as {root.name}/CLASS/photo.jpg; or, for work "
            f"without labels, use a loss whose task is 'other', or loss=none. {by_table}"
        )
    splits = splits_among(files)
    if splits:
        raise UserError(
            f"In {root}, the folders {listed(splits)} are named as splits, not as classes. Give each a folder per "
            f"class, with one for training; or move or rename them. {by_table}"
        )
    labels = {file.label for file in files}
    if len(labels) == 1 and all(file.name.startswith(f"{file.label}/") for file in files):
        (folder,) = labels
        raise UserError(
            f"All the images are in {folder}/, which would be the only class. "
            f"Give {override('data.path', str(root / folder))} if the class folders are inside it. {by_table}"
        )


def unlabelled_file(name: str) -> LabelledFile:
    """It lies loose, or in a split's folder."""
    folder, slash, _ = name.partition("/")
    split = split_of(folder) if slash and _is_only_a_split(folder) else None
    return LabelledFile(name, split or "train", label="")
