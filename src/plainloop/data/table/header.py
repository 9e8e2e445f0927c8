"""Find the header among a file's first rows, below any title."""

from collections.abc import Sequence
from dataclasses import dataclass

from plainloop.base.errors import UserError
from plainloop.data.source import PADDING, plain
from plainloop.data.table.rows import NUMBER_AS_NAME

RawRow = Sequence[object]  # text from a CSV file; also numbers, dates or None from a spreadsheet
HEAD_ROWS = 50  # how far down the header may be
NO_HEADER = (
    "If the file has no header, add data.header=false to name the columns 1, 2, 3 and so on, "
    "with data.target={} for the last."
)


@dataclass
class Header:
    cells: RawRow
    row: int
    matches: int  # how many of the wanted names it has
    width: int  # how many of its cells are filled


def filled_cells(row: RawRow) -> int:
    return sum(1 for cell in row if cell is not None and str(cell).strip(PADDING))


def find_header(rows: Sequence[RawRow], wanted: Sequence[str]) -> Header:
    """The first row with the most `wanted` names. A title fills too few cells to be the header."""
    if not rows:
        return Header(cells=[], row=0, matches=0, width=0)
    wanted_names = {plain(name) for name in wanted}
    widths = [filled_cells(row) for row in rows]
    headers = []
    for index, row in enumerate(rows):
        if widths[index] > max(widths) / 2:
            matches = len(wanted_names.intersection(plain(cell) for cell in row if cell is not None))
            headers.append(Header(cells=row, row=index, matches=matches, width=widths[index]))
            if matches == len(wanted_names):
                break
    return max(headers, key=lambda header: header.matches, default=Header(rows[0], row=0, matches=0, width=0))


def require_real_header(header: Header, rows: Sequence[RawRow], wanted: Sequence[str]) -> None:
    """A row of data can pass for the header if a label is given as the target's name."""
    names = [plain(cell) for cell in header.cells]
    if not any(NUMBER_AS_NAME.fullmatch(name) for name in names):
        return
    other_rows = [row for row in rows[header.row + 1 :] if row != header.cells]
    for name in {plain(name) for name in wanted}.intersection(names):
        position = names.index(name)
        if any(position < len(row) and plain(row[position]) == name for row in other_rows):
            raise UserError(
                f"The row that has {name!r} looks like data. Name the target's column, not one of its values. "
                f"{NO_HEADER.format(len(names))} If that row is the header, add data.header=true"
            )


def column_names(cells: RawRow) -> list[str]:
    names: dict[str, None] = {}  # an ordered set
    for number, cell in enumerate(cells, start=1):
        name = "" if cell is None else str(cell).strip(PADDING)
        if not name:
            name = f"Unnamed {number}"
        if name in names:
            raise UserError(f"Two columns are named {name!r}. Rename one. {NO_HEADER.format(len(cells))}")
        names[name] = None
    return list(names)


def numbered_names(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def title_notes(header: Header, rows: Sequence[RawRow]) -> list[str]:
    above = [row for row in rows[: header.row] if filled_cells(row)]
    if not above:
        return []
    first_cell = next(str(cell) for cell in above[0] if filled_cells([cell]))
    return [f"Left out {len(above)} rows above the header, from {first_cell[:40]!r} on"]
