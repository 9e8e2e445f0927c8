"""Read new inputs for a trained model, a chunk at a time, as its training data was read."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch.utils.data import Dataset

from plainloop.base.errors import UserError
from plainloop.config.instantiate import build
from plainloop.data import arrays, images
from plainloop.data.dataset.samples import Reader, samples_of
from plainloop.data.pipeline.stores import Mapped
from plainloop.data.pipeline.targets import class_indices
from plainloop.data.source import chunks, plain
from plainloop.data.spec import Spec
from plainloop.runs import files

if TYPE_CHECKING:
    from plainloop.use.trained import Trained


@dataclass
class Chunk:
    inputs: Any  # raw: not yet normalised
    targets: Any = None  # class indices, or numbers in the target's units
    names: list[str] | None = None


def read(source: Any, trained: "Trained", labelled: bool) -> Iterator[Chunk]:
    spec, empty = trained.spec, True
    path = Path(source).expanduser() if isinstance(source, str | Path) else None
    if path and not path.exists():
        raise UserError(f"{path} does not exist. Check the path.")
    if spec.table:
        found = _table(path or source, trained, labelled)
    elif isinstance(source, Dataset) or (path and path.suffix.lower() in (".yaml", ".yml")):
        found = _dataset(build("input", files.read_yaml(path)) if path else source, trained, labelled)
    elif not path or path.suffix.lower() in (".npy", ".npz"):
        found = _arrays(path or source, trained, labelled)
    elif spec.images and spec.white and (path.is_dir() or path.name.lower().endswith(images.SUFFIXES)):
        found = _images(path, spec, labelled)
    else:
        kinds = "an image, a folder of images, " * bool(spec.white) + ".npy, .npz, or a YAML file that names a Dataset"
        raise UserError(f"This run cannot read {path.name}. Give {kinds}.")
    for chunk in found:
        empty = False
        yield chunk
    if empty:
        raise UserError(f"{path or 'The input'} holds no samples{' with labels' * labelled}.")


def _table(source: Any, trained: "Trained", labelled: bool) -> Iterator[Chunk]:
    import pyarrow as pa

    from plainloop.data import table
    from plainloop.data.table import cells
    from plainloop.data.table import files as table_files

    spec, stored = trained.spec, trained.spec.table or {}
    kinds = {column["name"]: "category" if "values" in column else "number" for column in stored["columns"]}
    kinds |= {stored["target"]: "category" if spec.classes else "number"} if labelled else {}
    if isinstance(source, Path):
        found: Any = table_files.read_chunks(source, list(kinds))
    else:
        frame = pa.table(source).combine_chunks()
        found = [(table_files.clean(batch.column_names, batch.columns), False) for batch in frame.to_batches(2**14)]
    row, marks = 1, table.Marks(trained.config["data"]["decimal"])
    for columns, semicolons in found:
        named = {name: columns[table.find(name, columns)] for name in kinds}
        if count := len(next(iter(named.values()))):
            parsed = table.parse(named, kinds, marks, semicolons, row)
            inputs, row = table.encode_rows(stored["columns"], parsed), row + count
            if not labelled:
                yield Chunk(inputs)
                continue
            labels, keep = table.labels_of(parsed[stored["target"]])
            if len(keep):
                targets = labels[keep]
                targets = class_indices(targets, spec.classes, cells.category_key) if spec.classes else targets
                yield Chunk(inputs[keep], targets, [f"data row {row - count + i}" for i in keep])


def _images(path: Path, spec: Spec, labelled: bool) -> Iterator[Chunk]:
    root, names = (path, images.image_files(path)) if path.is_dir() else (path.parent, [path.name])
    if labelled and (loose := [name for name in names if "/" not in name]):
        raise UserError(f"{root / loose[0]} has no label. Put each image in a folder named after its class.")
    start = 0
    for pixels in images.decode_all(root, names, tuple(spec.input_shape)):
        part, start = names[start : start + len(pixels)], start + len(pixels)
        labels = [name.partition("/")[0] for name in part]
        targets = None
        if labelled:
            targets = class_indices(labels, spec.classes, plain) if spec.classes else np.array(labels, float)
        yield Chunk(pixels if spec.white == 255 else pixels * np.float32((spec.white or 1) / 255), targets, part)


def _arrays(source: Any, trained: "Trained", labelled: bool) -> Iterator[Chunk]:
    spec, keys, labels = trained.spec, trained.config["data"], None
    if isinstance(source, Path):
        with arrays.reading(source):
            if source.suffix.lower() == ".npz":
                with np.load(source) as archive:
                    usual = (keys.get("inputs") or "x", *arrays.INPUT_KEYS, *list(archive)[:1] * (len(archive) == 1))
                    rows = arrays.pick(archive, None, usual, "data.inputs")
                    usual = (keys.get("target") or "y", *arrays.TARGET_KEYS)
                    labels = arrays.pick(archive, None, usual, "data.target") if labelled else None
            elif labelled:
                raise UserError("A .npy file has no labels. Save both with np.savez(FILE, x=inputs, y=targets).")
            else:
                rows = Mapped(source)
    else:
        rows = np.asarray(source)
    if labels is not None and len(labels) != len(rows):
        raise UserError(f"The file has {len(rows):,} inputs but {len(labels):,} targets. They must pair up.")
    if labels is not None and spec.classes:
        named = not keys["_target_"].endswith(".arrays") and not any(name.isdigit() for name in spec.classes)
        by_position = named and labels.dtype.kind in "iu"  # as torchvision numbers a data set's or a folder's classes
        labels = class_indices(labels, [*map(str, range(len(spec.classes)))] if by_position else spec.classes)
    start = 0
    for chunk in chunks(rows, np.arange(len(rows))) if len(rows) else ():
        targets, start = None if labels is None else labels[start : start + len(chunk)], start + len(chunk)
        yield Chunk(_fitted(chunk, spec), targets)


def _fitted(rows: np.ndarray, spec: Spec) -> np.ndarray:
    """The rows in the training data's shape, if they are plainly the same kind of thing."""
    scaled = rows.dtype.kind == "f" and rows.size and 0 < rows.max() <= 1
    if (spec.white or 1) > 1 and scaled:
        raise UserError(f"This run was trained on pixels from 0 to {spec.white:g}, but these end at 1. Scale them up.")
    shape = tuple(spec.input_shape)
    given = arrays.as_inputs(rows, tokens=spec.input_dtype == "int64")
    for candidate in (given, rows.astype(given.dtype)):
        flat = shape[0] == 1 and candidate.shape[1:] in ((np.prod(shape),), shape[1:])
        if candidate.shape[1:] == shape or flat or (spec.input_dtype == "int64" and candidate.ndim == len(shape) + 1):
            candidate = candidate.reshape(-1, *shape) if flat else candidate
            return candidate if spec.mean else candidate.astype(spec.input_dtype)
    raise UserError(f"The input has the shape {rows.shape}, but this run takes (N, {', '.join(map(str, shape))}).")


def _dataset(dataset: Any, trained: "Trained", labelled: bool) -> Iterator[Chunk]:
    keys = trained.config["data"]
    collate = build("data.collate", keys["collate"]) if keys.get("collate") else None
    reader = Reader(keys.get("target") or "target", keys.get("group"), collate, needs_targets=labelled)
    samples = samples_of(dataset)
    while batch := list(islice(samples, 2 * keys["batch_size"])):
        inputs, targets = reader.batch(batch)
        yield Chunk(inputs, targets.numpy() if labelled else None)
