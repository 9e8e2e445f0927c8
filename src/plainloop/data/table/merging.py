"""In training, make one category of the spellings that mean the same, and say what was decided."""

from plainloop.base.errors import listed
from plainloop.base.quoting import override
from plainloop.data.table.categories import Categories, Spellings, alike, is_missing, usual_spellings
from plainloop.data.table.rows import NUMBER_AS_NAME, Rows


def merged(
    name: str, typed: Categories, rows: Rows, spellings: Spellings, listed_columns: list[str], notes: list[str]
) -> Categories:
    """`listed_columns` is data.categories. In those, NA is a value like any other, unless the others are numbers."""
    marks = [spelling for spelling in typed.names if is_missing(spelling)]
    holds_numbers = all(NUMBER_AS_NAME.fullmatch(each) for each in typed.names if each and not is_missing(each))
    column = typed
    if marks and (holds_numbers or name not in listed_columns):
        column = typed.renamed(["" if is_missing(spelling) else spelling for spelling in typed.names])
        note = f"Column {name!r}: {listed([repr(mark) for mark in marks])} is read as an empty cell"
        if not holds_numbers:
            note += f". If it is a value, add {override('data.categories', [*listed_columns, name])}"
        notes.append(note)

    usual = usual_spellings(column, spellings)
    changes = [
        f"{rows.cell(name, column.first_row_of(spelling))} is read as {other!r}"
        for spelling, other in zip(column.names, usual)
        if spelling != other
    ]
    if changes:
        notes.append(f"Column {name!r}: {listed(changes, at_most=3)}. To keep them apart, add data.spellings=keep")

    column = column.renamed(usual)
    similar = [group for group in alike(column.names) if len(group) > 1]
    if similar and spellings == "auto":
        first, second, *_ = similar[0]
        notes.append(
            f"Column {name!r}: {rows.cell(name, column.first_row_of(second))} and {first!r} are two categories. "
            "If such spellings are one, add data.spellings=merge"
        )
    return column
