"""`data=table`: a row per sample, a column as the target.

files.py reads the cells as text, and roles.py gives each column its kind. columns.py parses them, by the rules in
numbers.py and categories.py. features.py turns the parsed columns into the model's inputs, and labels.py into targets.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from plainloop.base.errors import UserError, listed
from plainloop.base.quoting import override
from plainloop.base.settings import Task
from plainloop.data.source import Source, plain
from plainloop.data.spec import READ_RULE, Spec
from plainloop.data.table.categories import Categories, Spellings
from plainloop.data.table.columns import Column, hash_rows
from plainloop.data.table.features import encode_rows, fit_encoding, inputs_of, kinds_of, trained_marks
from plainloop.data.table.kinds import INPUT_KINDS
from plainloop.data.table.labels import TargetKey, target_names, training_labels, with_classes
from plainloop.data.table.layout import HeaderKey, Layout
from plainloop.data.table.numbers import DecimalMarks
from plainloop.data.table.reading import Parsed, groups_of, merge_spellings, parse_table, read_rows
from plainloop.data.table.relevance import relevance_of
from plainloop.data.table.roles import Roles, column_notes, id_column
from plainloop.data.table.rows import Rows, find_column, find_columns, matching_columns
from plainloop.data.table.surprises import Surprises
from plainloop.data.table.times import read_times

Name = str | int | None
Names = list[str | int] | None
MIN_ROWS_FOR_ID = 100  # fewer whole numbers often differ by chance
MAX_NAMED_ROWS = 10**5  # a name for each row of a longer table would take too much memory


def table(
    path: str,
    target: TargetKey,
    group: Name = None,
    numbers: Names = None,
    categories: Names = None,
    ignore: Names = None,
    decimal: Literal["auto", "point", "comma"] = "auto",
    spellings: Spellings = "auto",
    id: Name = None,
    time: Name = None,
    day_first: bool | None = None,
    val_path: str | None = None,
    test_path: str | None = None,
    header: HeaderKey = "auto",
    sheet: Name = None,
    separator: str | None = None,
    encoding: str = "utf-8",
    task: Task | None = None,
    trained_spec: Spec | None = None,
) -> Source:
    """`trained_spec` is that of the run which this one continues or starts from. Its decisions are not made again."""
    earlier = trained_spec if trained_spec and trained_spec.table else None
    read_rule = earlier.read_rule if earlier else READ_RULE
    layout = Layout(header, sheet, separator, encoding, read_rule)
    notes: list[str] = []
    rows = read_rows(path, target_names(target), layout, notes)
    held_out = {}
    for split, split_path in [("val", val_path), ("test", test_path)]:
        if split_path:
            held_out[split] = (split_path, read_rows(split_path, [], layout, notes))

    trained_inputs = inputs_of(earlier.table) if earlier and earlier.table else []
    rows = _with_trained_names(rows, [each.name for each in trained_inputs])
    roles = Roles(
        targets=find_columns(target_names(target), rows.cells),
        numbers=find_columns(numbers or [], rows.cells),
        categories=find_columns(categories or [], rows.cells),
        ignore=find_columns(ignore or [], rows.cells),
        group=_optional_column(group, rows),
        id=_optional_column(id, rows),
        time=_optional_column(time, rows),
    )
    marks = DecimalMarks(decimal, trained_marks(earlier.table) if earlier and earlier.table else {})
    parsed = parse_table(rows, held_out, roles, kinds_of(trained_inputs), marks, read_rule)
    spelling_notes = merge_spellings(parsed, roles, spellings, read_rule)
    notes += column_notes(parsed.kinds, parsed.columns, roles) + spelling_notes

    features = {}
    for name, column in parsed.columns.items():
        if parsed.kinds[name] in INPUT_KINDS and name not in roles.targets:
            features[name] = column
    if not features:
        left_out = [f"{name} ({kind})" for name, kind in parsed.kinds.items() if name not in roles.targets]
        raise UserError(
            f"{path} has no usable input columns. Left out: {listed(left_out) or 'none'}. "
            "List some in data.numbers or data.categories."
        )

    source = Source(inputs=np.arange(len(parsed.rows)), notes=notes)  # `encode` replaces these row numbers
    if roles.targets:
        labels = training_labels(parsed.rows, {name: parsed.columns[name] for name in roles.targets}, task, notes)
        labels = with_classes(labels, earlier.classes if earlier else None)
        source.inputs = labels.rows
        source.targets = labels.values
        source.classes = labels.classes
    _describe_samples(source, parsed, features, roles, day_first)

    stored = {
        "target": roles.targets if len(roles.targets) > 1 else next(iter(roles.targets), None),
        "id": id_column(parsed.kinds, roles),
        "header": list(rows.cells),
        "separator": rows.separator,
        "decimal_marks": marks.used,
    }
    source.encode = Encoder(parsed.rows, features, source.inputs, source.targets, stored, spellings, earlier).encode
    return source


def _optional_column(name: Name, rows: Rows) -> str | None:
    return None if name is None else find_column(name, rows.cells)


def _with_trained_names(rows: Rows, trained_names: list[str]) -> Rows:
    found = matching_columns(trained_names, rows.cells)
    missing = [name for name in trained_names if name not in found]
    if missing:
        raise UserError(
            f"The run whose weights are loaded had these inputs, which this table lacks: {listed(missing)}. "
            "Add those columns; or, with init_from, load only the later layers, with init_layers."
        )
    trained_name_of = {spelling: name for name, spelling in found.items()}
    return rows.renamed({trained_name_of.get(spelling, spelling): spelling for spelling in rows.cells})


def _describe_samples(
    source: Source, parsed: Parsed, features: dict[str, Column], roles: Roles, day_first: bool | None
) -> None:
    """Fill in what the split and the fingerprint need."""
    kept = source.inputs
    possible_ids = {name for name, column in features.items() if _could_be_id(column)}
    if possible_ids and len(kept) >= MIN_ROWS_FOR_ID:
        first_id = next(name for name in features if name in possible_ids)
        mend = override("data.id", first_id)
        source.notes.append(f"Column {first_id!r} never repeats, and is an input. If it is an id, add {mend}")
    compared = [column for name, column in features.items() if name not in possible_ids] or list(features.values())
    if len(compared) < len(features):
        source.origins = hash_rows(features.values())[kept]
    if roles.time:
        times = read_times(parsed.rows, roles.time, day_first)
        source.times = times[kept]
        first = parsed.rows.cell(roles.time, int(times.argmin()))
        last = parsed.rows.cell(roles.time, int(times.argmax()))
        source.notes.append(f"Split by time: the earliest is {first}, and the latest {last}")
        if times.min() == times.max():
            raise UserError(f"data.time needs several times, but every row has the same: {first}.")
        compared.append(times)  # the same inputs on another day are another observation
    if roles.group:
        source.groups = groups_of(parsed.rows.cells[roles.group])[kept]
    if len(kept) <= MAX_NAMED_ROWS:
        source.names = [parsed.rows.name_of(row) for row in kept]

    source.hashes = hash_rows(parsed.columns.values())[kept]
    source.input_hashes = hash_rows(compared)[kept]
    source.columns = partial(_values_by_column, compared, kept)
    for split, rows in parsed.given.items():
        source.given[split] = np.flatnonzero(np.isin(kept, rows))
        if len(source.given[split]) == 0:
            raise UserError(f"No row of data.{split}_path has a target. Give such a file to plainloop predict.")


def _could_be_id(column: Column) -> bool:
    """Whole numbers that never repeat. Rows that differ only in those count as copies, whatever the column's name."""
    if isinstance(column, Categories) or column[0] % 1 != 0:
        return False
    return bool((column % 1 == 0).all()) and len(np.unique(column)) == len(column)


def _values_by_column(columns: list[Column], rows: np.ndarray) -> Iterator[np.ndarray]:
    for column in columns:
        yield column.codes[rows] if isinstance(column, Categories) else column[rows]


@dataclass
class Encoder:
    rows: Rows
    features: dict[str, Column]
    labelled_rows: np.ndarray
    targets: np.ndarray | None
    stored: dict[str, Any]  # `Spec.table`, but for its columns
    spellings: Spellings
    earlier: Spec | None

    def encode(self, train: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Every sample's inputs, and the fields of `Spec`. Only the samples in `train` decide how they are encoded."""
        surprises = Surprises()
        if self.earlier and self.earlier.table:
            fitted = self._as_earlier(self.earlier, self.earlier.table)
            inputs = inputs_of(fitted["table"])
            surprises.add_all(inputs, self.features, self.rows, self.spellings)
            fitted["notes"] = surprises.lines()
        else:
            encoding = fit_encoding(self.features, self.labelled_rows[train])
            inputs = encoding.inputs
            fitted = {"mean": encoding.mean, "std": encoding.std, "low": encoding.low, "high": encoding.high}
            fitted["table"] = self.stored | {"columns": [vars(each) for each in inputs]}
            fitted["table"] |= {"relevance": self._relevance(train), "training_rows": len(train)}
            surprises.add_limited(inputs, self.features, self.rows)
            fitted["notes"] = surprises.summary()
        return encode_rows(inputs, self.features, self.spellings)[self.labelled_rows], fitted

    def _relevance(self, train: np.ndarray) -> list[float]:
        if self.targets is None:
            return [0.0] * len(self.features)
        return relevance_of(self.features, self.labelled_rows[train], self.targets[train])

    def _as_earlier(self, earlier: Spec, earlier_table: dict[str, Any]) -> dict[str, Any]:
        fitted = {name: getattr(earlier, name) for name in ("mean", "std", "low", "high", "read_rule")}
        fitted["table"] = earlier_table | self.stored
        if plain(earlier_table["target"]) == plain(self.stored["target"]):
            fitted["target_mean"] = earlier.target_mean
            fitted["target_std"] = earlier.target_std
        return fitted
