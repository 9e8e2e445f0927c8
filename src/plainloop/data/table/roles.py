"""Give each column its kind: as the user's keys say, else as an earlier run read it, else by a guess."""

from dataclasses import dataclass

import numpy as np

from plainloop.base.errors import UserError, listed
from plainloop.base.quoting import override
from plainloop.data.table.categories import Categories
from plainloop.data.table.columns import Column
from plainloop.data.table.features import MAX_CATEGORIES
from plainloop.data.table.kinds import ID_NAME, INPUT_KINDS, Kind, guess_kind
from plainloop.data.table.rows import Rows

MAX_LISTED_COLUMNS = 40


@dataclass
class Roles:
    """What the keys say, in the table's own spelling."""

    targets: list[str]
    numbers: list[str]
    categories: list[str]
    ignore: list[str]
    group: str | None
    id: str | None
    time: str | None

    def __post_init__(self) -> None:
        for key, name in [("group", self.group), ("id", self.id), ("time", self.time)]:
            if name in self.targets:
                raise UserError(f"data.{key} is the target, so it cannot also tell rows apart. Name another column.")
        if len(set(self.targets)) < len(self.targets):
            raise UserError("data.target names a column twice. List each once.")

    def chosen_kinds(self) -> dict[str, Kind]:
        chosen: dict[str, Kind] = {}
        chosen |= dict.fromkeys(self.numbers, "number")
        chosen |= dict.fromkeys(self.categories, "category")
        chosen |= dict.fromkeys(self.ignore, "ignored")
        if self.id:
            chosen[self.id] = "identifier"
        if self.group:
            chosen[self.group] = "group"
        return chosen


def column_kinds(rows: Rows, roles: Roles, trained: dict[str, Kind]) -> dict[str, Kind]:
    """`trained` holds the inputs of the run that this one continues or starts from, if any."""
    chosen = roles.chosen_kinds()
    for name, kind in trained.items():
        if name in roles.targets or chosen.get(name, kind) != kind:
            raise _other_inputs(name, f"read it as a {kind}")
    for name, kind in chosen.items():
        if trained and kind in INPUT_KINDS and name not in trained and name not in roles.targets:
            raise _other_inputs(name, "did not have it")

    kinds = {}
    for name, cells in rows.cells.items():
        settled = chosen.get(name) or trained.get(name)
        kinds[name] = settled or guess_kind(name, cells, name in roles.targets, is_plain=name in rows.plain_numbers)
    for name in roles.targets:  # a target is never left out
        if len(roles.targets) > 1:
            kinds[name] = "number"
        elif kinds[name] != "number":
            kinds[name] = "category"
    return kinds


def _other_inputs(name: str, what: str) -> UserError:
    return UserError(
        f"The column {name!r} cannot be read as asked, because the run whose weights are loaded {what}. "
        "Take it out of data.target, data.ignore and the like; or load only the later layers, with init_layers."
    )


def id_column(kinds: dict[str, Kind], roles: Roles) -> str | None:
    """The column that predict copies to its output."""
    unused = [name for name, kind in kinds.items() if kind not in (*INPUT_KINDS, "empty")]
    named_as_id = [name for name in unused if ID_NAME.search(name)]
    identifiers = [name for name in unused if kinds[name] == "identifier"]
    named_identifiers = [name for name in named_as_id if name in identifiers and not name.startswith("Unnamed")]
    return roles.id or next(iter(named_identifiers + named_as_id + identifiers), None)


def column_notes(kinds: dict[str, Kind], columns: dict[str, Column], roles: Roles) -> list[str]:
    notes = ["Columns:"]
    if len(kinds) <= MAX_LISTED_COLUMNS:
        for name, kind in kinds.items():
            description = "target" if name in roles.targets else _describe(kind, columns[name])
            notes.append(f"  {name:24} {description}")
    else:
        notes += _summary(kinds, columns, roles)

    dates = [name for name, kind in kinds.items() if kind == "date"]
    if dates and not roles.time:
        notes.append(f"For a forecast, score only the latest rows: add {override('data.time', dates[0])}")
    return notes


def _summary(kinds: dict[str, Kind], columns: dict[str, Column], roles: Roles) -> list[str]:
    names_by_role: dict[str, list[str]] = {}
    for name, kind in kinds.items():
        column = columns[name]
        if name in roles.targets:
            role = "target"
        elif kind not in INPUT_KINDS:
            role = f"left out ({kind})"
        elif isinstance(column, Categories):
            role = f"category, {MAX_CATEGORIES} kept" if len(column.names) > MAX_CATEGORIES else "category"
        else:
            role = "number, some empty" if np.isnan(column).any() else "number"
        names_by_role.setdefault(role, []).append(name)
    return [f"  {len(names):7,} {role:24} {listed(names)}" for role, names in names_by_role.items()]


def _describe(kind: Kind, column: Column) -> str:
    if kind not in INPUT_KINDS:
        return f"left out ({kind})"
    if isinstance(column, Categories):
        description = f"category, {sum(1 for name in column.names if name):,} values"
        if "" in column.names:
            description += f", {column.counts()[column.names.index('')]:,} empty"
        if len(column.names) > MAX_CATEGORIES:
            description += f", the commonest {MAX_CATEGORIES} kept"
        return description
    empty = np.isnan(column).sum()
    return f"number, {empty:,} empty" if empty else "number"
