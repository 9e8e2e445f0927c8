"""Labels from a table that has a row for each image: one column names the file, another gives its label."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plainloop.base.errors import UserError, listed
from plainloop.base.quoting import override
from plainloop.base.settings import Task
from plainloop.data.images.folders import LabelledFile, split_of, unlabelled_file
from plainloop.data.source import plain
from plainloop.data.spec import READ_RULE
from plainloop.data.table.categories import Categories
from plainloop.data.table.columns import Column, Parser
from plainloop.data.table.files import read_file
from plainloop.data.table.kinds import Kind
from plainloop.data.table.labels import Labels, scored_labels, target_names, training_labels
from plainloop.data.table.layout import layout_in
from plainloop.data.table.merging import merged
from plainloop.data.table.numbers import DecimalMarks
from plainloop.data.table.rows import Rows, find_columns

SAMPLE_ROWS = 200  # show which column names the files


class FileFinder:
    """Finds train/cats/7.png as that, as cats\\7.png or as 7, and as C:/data/train/cats/7.png."""

    def __init__(self, names: list[str], table: Path) -> None:
        self.table_split = split_of(table.stem) or "train"
        self.names_by_ending: dict[str, list[str]] = {}
        for name in names:
            without_suffix, _, _ = name.rpartition(".")
            for ending in _endings(name) + _endings(without_suffix):
                self.names_by_ending.setdefault(ending, []).append(name)

    def find(self, text: str | None) -> list[str]:
        """Of train/7.png and test/7.png, the 7 in train.csv is the first."""
        endings = _endings(text or "")
        for ending in endings:
            names = self.names_by_ending.get(ending, [])
            if ending != endings[0]:  # it begins above the folder. Even so, dogs/7.png is not cats/7.png
                names = [name for name in names if name.count("/") == ending.count("/")]
            if len(names) > 1:
                names = [name for name in names if split_of(name.partition("/")[0]) == self.table_split] or names
            if names:
                return names
        return []


def _endings(path: str) -> list[str]:
    """From the whole path down to the file's name."""
    parts = plain(path).replace("\\", "/").removeprefix("./").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def training_files(
    table: Path, names: list[str], keys: dict[str, Any], task: Task, notes: list[str]
) -> tuple[list[LabelledFile], Labels]:
    """The images that have a label. One in a folder such as val/ belongs to that split."""
    kind: Kind = "category" if task in ("classification", "other") else "number"
    rows, row_files, targets = _read(table, names, keys, kind, notes)
    for name, column in targets.items():
        has_fractions = name in rows.plain_numbers and (rows.plain_numbers[name] % 1 > 0).any()
        if task == "classification" and has_fractions:
            raise UserError(f"The column {name!r} holds fractions, but the loss classifies. Add loss=mse or loss=l1")
        if isinstance(column, Categories):
            targets[name] = merged(name, column, rows, keys["spellings"], [name], notes)
    labels = training_labels(rows, targets, task, notes)
    files = [unlabelled_file(row_files[row]) for row in labels.rows]
    if not any(file.split == "train" for file in files):
        files = [replace(file, split="train") for file in files]
    return files, labels


def scored_files(
    table: Path, names: list[str], keys: dict[str, Any], classes: list[str] | None, notes: list[str]
) -> tuple[list[str], Labels]:
    rows, row_files, targets = _read(table, names, keys, "category" if classes else "number", notes)
    labels = scored_labels(rows, targets, classes)
    if len(labels.rows) < len(rows):
        notes.append(f"Left out {len(rows) - len(labels.rows):,} rows with no target")
    return [row_files[row] for row in labels.rows], labels


def _read(
    table: Path, names: list[str], keys: dict[str, Any], kind: Kind, notes: list[str]
) -> tuple[Rows, list[str], dict[str, Column]]:
    """The rows, each one's file, and the target columns."""
    wanted = target_names(keys.get("target"))
    layout = layout_in(keys)
    rows = read_file(table, wanted, layout, notes)
    finder = FileFinder(names, table)
    file_column = _file_column(rows, finder, table)
    if layout.header == "auto" and finder.find(file_column) and "." in file_column:
        raise UserError(f"The first row of {table.name} names the image {file_column}. Add data.header=false")

    others = [name for name in rows.cells if name != file_column and not name.startswith("Unnamed")]
    if not wanted and len(others) != 1:
        raise UserError(
            f"Which column of {table.name} holds the labels? Beside the files it has {listed(others, 12) or 'none'}. "
            f"Add, for example, {override('data.target', others[-1] if others else 'COLUMN')}"
        )
    targets = find_columns(wanted, rows.cells) if wanted else others
    if len(targets) > 1:
        kind = "number"
    marks = DecimalMarks(keys.get("decimal", "auto"))
    columns = Parser(dict.fromkeys(targets, kind), marks, READ_RULE).parse(rows)
    return rows, _files_of(rows, file_column, finder), {name: columns[name] for name in targets}


def _file_column(rows: Rows, finder: FileFinder, table: Path) -> str:
    """The one that names the most files. Labels of 0 and 1 may name two by chance."""
    counts = {}
    for name, cells in rows.cells.items():
        counts[name] = sum(bool(finder.find(text)) for text in set(cells[:SAMPLE_ROWS].to_pylist()))
    best = max(counts, key=lambda name: counts[name])
    if counts[best] == 0:
        raise UserError(f"No column of {table} names an image in the folder. Give each row its file's name or path.")
    return best


def _files_of(rows: Rows, column: str, finder: FileFinder) -> list[str]:
    found = [finder.find(text) for text in rows.cells[column].to_pylist()]
    counts = np.array([len(names) for names in found])
    if (counts == 0).any():
        first = rows.cell(column, int(np.argmax(counts == 0)))
        raise UserError(f"{(counts == 0).sum():,} labelled images are missing, such as {first}. Remove those rows.")

    row_of_file: dict[str, int] = {}
    for row, names in enumerate(found):
        if len(names) > 1:
            raise UserError(f"{rows.cell(column, row)} could be {listed(names, 3)}. Write its folder and suffix too.")
        if row_of_file.setdefault(names[0], row) != row:
            other = rows.name_of(row_of_file[names[0]])
            raise UserError(f"{rows.cell(column, row)} is also in {other}. Give each image one row.")
    return list(row_of_file)
