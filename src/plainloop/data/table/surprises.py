"""Count, by column, the cells that differ from all that a model was trained on."""

from dataclasses import dataclass, field

import numpy as np

from plainloop.base.errors import listed
from plainloop.data.table.categories import NOT_FOUND, Categories, Spellings, positions_among
from plainloop.data.table.columns import Column
from plainloop.data.table.features import CategoryInput, Input, NumberInput
from plainloop.data.table.rows import Rows

MAX_LINES = 20


@dataclass
class Finding:
    first_cell: str
    count: int = 0


@dataclass
class Surprises:
    findings: dict[tuple[str, str], Finding] = field(default_factory=dict)  # by the column, and what its cells are

    def add_all(self, inputs: list[Input], columns: dict[str, Column], rows: Rows, spellings: Spellings) -> None:
        for each in inputs:
            column = columns[each.name]
            if isinstance(each, CategoryInput) and isinstance(column, Categories):
                self._add_categories(each, column, rows, spellings)
            elif isinstance(each, NumberInput) and isinstance(column, np.ndarray):
                self._add_numbers(each, column, rows)

    def _add_categories(self, category: CategoryInput, column: Categories, rows: Rows, spellings: Spellings) -> None:
        is_unseen = positions_among(column.names, category.values, spellings) == NOT_FOUND
        is_known = positions_among(column.names, category.values, "keep") != NOT_FOUND
        is_respelled = ~is_unseen & ~is_known
        self._add(
            category.name, "unseen in training, or too rare there to have a category", is_unseen[column.codes], rows
        )
        what = "read as training spelled them, unless you add data.spellings=keep"
        self._add(category.name, what, is_respelled[column.codes], rows)

    def _add_numbers(self, number: NumberInput, values: np.ndarray, rows: Rows) -> None:
        if not number.flag_empty:
            self._add(number.name, f"empty, and read as training's median, {number.fill:.13g}", np.isnan(values), rows)
        if number.quantiles:
            lowest = number.quantiles[0]
            highest = number.quantiles[-1]
            what = f"outside training's range of {_span(number, lowest, highest)}"
            what += f" (inputs are held within {_span(number, *number.limits())})"
            shifted = values - number.offset
            self._add(number.name, what, (shifted < lowest) | (shifted > highest), rows)

    def add_limited(self, inputs: list[Input], columns: dict[str, Column], rows: Rows) -> None:
        """Only the cells that the limits change. In a run's own splits, a few others are always out of range."""
        for each in inputs:
            column = columns[each.name]
            if isinstance(each, NumberInput) and isinstance(column, np.ndarray):
                low, high = each.limits()
                shifted = column - each.offset
                what = f"far from training's other values, and held within {_span(each, low, high)}"
                self._add(each.name, what, (shifted < low) | (shifted > high), rows)

    def _add(self, column: str, what: str, is_found: np.ndarray, rows: Rows) -> None:
        if not is_found.any():
            return
        if (column, what) not in self.findings:
            self.findings[column, what] = Finding(rows.cell(column, int(is_found.argmax())))
        self.findings[column, what].count += int(is_found.sum())

    def summary(self) -> list[str]:
        if len(self.findings) <= 3:
            return self.lines()
        count = sum(finding.count for finding in self.findings.values())
        columns = [column for column, _ in self.findings]
        return [f"{count:,} cells far from training's other values are held nearer to them, in {listed(columns, 3)}"]

    def lines(self) -> list[str]:
        commonest_first = sorted(self.findings.items(), key=lambda item: -item[1].count)
        lines = []
        for (column, what), finding in commonest_first[:MAX_LINES]:
            cells = "1 cell is" if finding.count == 1 else f"{finding.count:,} cells are"
            lines.append(f"Column {column!r}: {cells} {what}. First: {finding.first_cell}")
        others = commonest_first[MAX_LINES:]
        if others:
            columns = {column for (column, _), _ in others}
            lines.append(f"{len(columns):,} more columns have such cells, at most {others[0][1].count:,} each")
        return lines


def _span(number: NumberInput, low: float, high: float) -> str:
    return f"{low + number.offset:.13g} to {high + number.offset:.13g}"
