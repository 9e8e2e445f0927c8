"""`plainloop compare`: the leaderboard, on the terminal and as CSV, Markdown, LaTeX and HTML."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plainloop.base.errors import UserError
from plainloop.reports import text
from plainloop.reports.board_table import Table, make_record, make_table
from plainloop.reports.leaderboard import Board, find_runs
from plainloop.reports.pooling import differing_keys, pool
from plainloop.reports.ranking import make_boards
from plainloop.reports.sweep_plots import plots
from plainloop.runs.files import write_atomic
from plainloop.runs.folder import shown

MAX_TERMINAL_ROWS = 30
MAX_NOTES = 12
MAX_PLOTTED_BOARDS = 4


@dataclass
class Comparison:
    boards: list[Board]
    keys: list[str]  # those that tell the settings apart
    tables: list[Table]  # one for each board
    records: list[dict[str, Any]]  # the rows of comparison.csv
    notes: list[str]


def compare(folders: Sequence[Path], output: Path, config_dirs: Sequence[Path]) -> Comparison:
    comparison = _read_and_rank(folders, config_dirs)
    contents = {
        "comparison.csv": _as_csv(comparison),
        "comparison.md": _as_markdown(comparison),
        "comparison.tex": _as_latex(comparison),
        "comparison.html": _as_html(comparison, title=f"Comparison of {output.name}"),
    }
    for name, content in contents.items():
        write_atomic(output / name, content)
    print(_as_plain_text(comparison))
    print(f"Comparison: {shown(output / 'comparison.html')} (also .csv, .md and .tex)")
    return comparison


def _read_and_rank(folders: Sequence[Path], config_dirs: Sequence[Path]) -> Comparison:
    notes: list[str] = []
    runs = find_runs(folders, config_dirs, notes)
    if not runs:
        message = f"There are no runs in {folders[0]}. A run's folder has a result.json."
        if notes:
            message += f" {notes[0]}"
        raise UserError(message)

    settings = pool(runs, notes)
    keys = differing_keys(settings)
    boards = make_boards(settings)
    tables = [make_table(board, keys) for board in boards]
    records = []
    for board in boards:
        for setting in board.settings:
            records.append(make_record(board, setting, keys))
    distinct_notes = list(dict.fromkeys(notes))
    return Comparison(boards, keys, tables, records, distinct_notes[:MAX_NOTES])


def _as_plain_text(comparison: Comparison) -> str:
    lines = []
    for table in comparison.tables:
        header, *body = table.rows
        lines += ["", table.title, text.plain_table([header, *body[:MAX_TERMINAL_ROWS]])]
        if len(body) > MAX_TERMINAL_ROWS:
            lines.append(f"... and {len(body) - MAX_TERMINAL_ROWS} more in comparison.csv")
        lines += table.remarks
    return "\n".join(lines + comparison.notes)


def _as_csv(comparison: Comparison) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([text.spreadsheet_text(column) for column in comparison.records[0]])
    for record in comparison.records:
        writer.writerow([text.spreadsheet_text(value) for value in record.values()])
    return buffer.getvalue()


def _as_markdown(comparison: Comparison) -> str:
    paragraphs = []
    for table in comparison.tables:
        paragraphs.append(text.markdown_text(table.title))
        paragraphs.append(text.markdown_table(table.rows))
        paragraphs += [text.markdown_text(remark) for remark in table.remarks]
    paragraphs += [text.markdown_text(note) for note in comparison.notes]
    return "\n\n".join(paragraphs) + "\n"


def _as_latex(comparison: Comparison) -> str:
    return "\n\n".join(text.latex_table(table.rows) for table in comparison.tables) + "\n"


def _as_html(comparison: Comparison, title: str) -> str:
    parts = [text.tag("p", note) for note in comparison.notes]
    for index, table in enumerate(comparison.tables):
        parts.append(text.tag("h2", table.title))
        parts.append(text.html_table(table.rows))
        parts += [text.tag("p", remark) for remark in table.remarks]
        if index < MAX_PLOTTED_BOARDS:
            parts += plots(comparison.boards[index], comparison.keys)
    return text.html_page(title, parts)
