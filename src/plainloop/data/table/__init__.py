"""`data=table`: a row per sample, a column as the target."""

import re
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from plainloop.base.errors import UserError, suggest
from plainloop.data.source import Source, hash_bytes, plain
from plainloop.data.table.cells import Marks, categories, category_key, decimal_mark, kind_of, numbers
from plainloop.data.table.files import Cells, read_chunks

MAX_CATEGORIES = 100  # per column; rarer values share the code of an unseen one
Names = list[str | int] | None


def table(
    path: str,
    target: str | int,
    group: str | int | None = None,
    numbers: Names = None,
    categories: Names = None,
    ignore: Names = None,
    decimal: Literal["auto", "point", "comma"] = "auto",
) -> Source:
    chunks = list(read_chunks(Path(path), [str(target)]))
    cells = {name: pa.concat_arrays([c[name] for c, _ in chunks]) for name in chunks[0][0]} if chunks else {}
    if not cells or not len(next(iter(cells.values()))):
        raise UserError(f"{path} has no data rows below its header.")
    semicolons, target = chunks[0][1], find(target, cells)
    del chunks
    cells, notes = _without_total(cells)
    chosen: dict[str, Any] = {
        "number": numbers,
        "category": categories,
        "ignored": ignore,
        "group": [group] * (group is not None),
    }
    forced = {find(name, cells): kind for kind, names in chosen.items() for name in names or ()}
    kinds = {name: forced.get(name) or kind_of("" if name == target else name, cells[name]) for name in cells}
    if kinds[target] != "number":
        kinds[target] = "category"
    columns = parse(cells, kinds, Marks(decimal), semicolons)
    for name in [name for name in kinds if kinds[name] == "number" and name not in (*forced, target)]:
        if _counts_rows(columns[name]):
            kinds[name] = "identifier"

    labels, keep = labels_of(columns[target])
    features = {
        name: column for name, column in columns.items() if kinds[name] in ("number", "category") and name != target
    }
    if not len(keep):
        raise UserError(f"The column {target!r} is empty. Set data.target to the column with the labels.")
    if not features:
        raise UserError(f"{path} has no usable input columns: {kinds}. List some in data.numbers or data.categories.")

    def encode(train: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        plan = [_fit(name, column, keep[train]) for name, column in features.items()]
        mean, std = ([value for column in plan for value in column.pop(key)] for key in ("mean", "std"))
        stored = {"target": target, "decimal": decimal, "columns": plan}
        return encode_rows(plan, features)[keep], {"table": stored, "mean": mean, "std": std}

    notes += ["Columns:"]
    notes += [f"  {name:24} {'target' if name == target else _reading(kinds[name], columns[name])}" for name in cells]
    notes += [f"Left out {len(labels) - len(keep):,} rows with no target"] * (len(keep) < len(labels))
    groups = None
    if group is not None:
        groups = columns[find(group, cells)]
        groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)[keep]  # an empty cell is its own group
    hashes = _hash_rows(list(columns.values()))[keep]
    names = np.char.add("data row ", (keep + 1).astype(str)) if len(keep) <= 10**5 else None
    return Source(keep, labels[keep], groups=groups, names=names, hashes=hashes, encode=encode, notes=notes)


def _without_total(cells: Cells) -> tuple[Cells, list[str]]:
    """A spreadsheet's last row may be its sums."""
    first = next(column for column in cells.values() if column[-1].is_valid)
    label = first[-1].as_py()
    only_there = pc.index(first, label).as_py() == len(first) - 1 > 0
    if only_there and re.fullmatch(r"(grand )?(total|sum|average|mean)s?:?", plain(label)):
        return {name: column[:-1] for name, column in cells.items()}, [f"Left out the last row, {label!r}"]
    return cells, []


def find(name: str | int, cells: Cells) -> str:
    for column in cells:
        if plain(column) == plain(name):
            return column
    raise UserError(f"The table has no column {str(name)!r}. {suggest(str(name), cells)}")


def parse(cells: Cells, kinds: dict[str, str], marks: Marks, semicolons: bool, first_row: int = 1) -> dict[str, Any]:
    """Floats for a number, (codes, names) for a category, and for the rest codes that tell equal cells."""
    marks.seen |= {name: decimal_mark(cells[name]) or marks.seen.get(name) for name in kinds if kinds[name] == "number"}
    readers = {
        "number": lambda name: numbers(name, cells[name], marks.of(name), semicolons, first_row),
        "category": lambda name: categories(cells[name]),
        "other": lambda name: np.array(pc.utf8_lower(cells[name]).dictionary_encode().indices.fill_null(-1)),
    }
    return {name: readers.get(kinds[name], readers["other"])(name) for name in sorted(kinds, key=plain)}


def labels_of(column: Any) -> tuple[np.ndarray, np.ndarray]:
    """A target column's names or numbers, and the rows that have one."""
    labels = np.array(column[1])[column[0]] if isinstance(column, tuple) else column
    return labels, np.flatnonzero(labels != "" if isinstance(column, tuple) else ~np.isnan(labels))


def _counts_rows(values: np.ndarray) -> bool:
    """Whether these are consecutive whole numbers, each used once. A short run of years is not meant."""
    low, count = values.min(), len(values)
    return values.max() - low + 1 == count == len(np.unique(values)) and (low in (0, 1) or count > 200)


def _reading(kind: str, column: Any) -> str:
    if kind == "number":
        return "number" + f", {np.isnan(column).sum():,} empty" * bool(np.isnan(column).any())
    if kind == "category":
        capped = f", the commonest {MAX_CATEGORIES} kept" * (len(column[1]) > MAX_CATEGORIES)
        return f"category, {len(column[1]):,} values{capped}"
    return f"left out ({kind})"


def _fit(name: str, column: Any, train: np.ndarray) -> dict[str, Any]:
    """A number becomes itself and, if training has empty cells, a flag for those. A category becomes flags."""
    if isinstance(column, tuple):
        counts = np.bincount(column[0][train], minlength=len(column[1]))
        kept = sorted(code for code in np.argsort(-counts, kind="stable")[:MAX_CATEGORIES] if counts[code])
        values = [category_key(column[1][code]) for code in kept]
        return {"name": name, "values": values, "mean": [0.0] * len(values), "std": [1.0] * len(values)}
    known = column[train][~np.isnan(column[train])]
    flag, known = len(known) < len(train), known if len(known) else np.zeros(1)
    std = float(known.std()) if known.min() < known.max() else 1.0
    scale = {"mean": [float(known.mean())] + [0.0] * flag, "std": [std] + [1.0] * flag}
    return {"name": name, "fill": float(np.median(known)), "flag_empty": flag, **scale}


def encode_rows(plan: list[dict[str, Any]], columns: dict[str, Any]) -> np.ndarray:
    features: list[np.ndarray] = []
    for fitted in plan:
        column = columns[fitted["name"]]
        if "values" in fitted:
            codes = {category_key(name): code for code, name in enumerate(column[1])}
            features += [column[0] == codes.get(value, -1) for value in fitted["values"]]
        else:
            features += [np.nan_to_num(column, nan=fitted["fill"])] + [np.isnan(column)] * fitted["flag_empty"]
    return np.ascontiguousarray(np.array(features, np.float32).T)


def _hash_rows(columns: list[Any]) -> np.ndarray:
    total = np.uint64(0)
    for column in columns:
        if isinstance(column, tuple):
            column = np.array([hash_bytes(category_key(name).encode()) for name in column[1]], np.uint64)[column[0]]
        bits = (column if column.itemsize == 8 else column.astype(np.int64)).view(np.uint64)
        total = (total ^ bits) * np.uint64(0x9E3779B97F4A7C15)  # any large odd number spreads the bits
        total ^= total >> np.uint64(32)
    return np.asarray(total)
