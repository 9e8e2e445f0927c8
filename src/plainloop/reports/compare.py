"""`plainloop compare`: the leaderboard, on the terminal and as CSV, Markdown, LaTeX, HTML and PDF figures."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plainloop.reports import text
from plainloop.reports.board_table import Table, make_records, make_table
from plainloop.reports.columns import Request, check_request, columns_of
from plainloop.reports.leaderboard import Board, find_runs
from plainloop.reports.paper_table import paper_table
from plainloop.reports.pooling import pool
from plainloop.reports.ranking import make_boards
from plainloop.reports.shown_keys import keys_to_show
from plainloop.reports.sweep_plots import Plot, plots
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
    paper_tables: list[str]  # one for each that has results
    records: list[dict[str, Any]]  # the rows of comparison.csv, all with the same columns
    notes: list[str]


def compare(folders: Sequence[Path], output: Path, config_dirs: Sequence[Path], request: Request) -> Comparison:
    comparison = _read_and_rank(folders, config_dirs, request)
    write_atomic(output / "comparison.csv", _as_csv(comparison))
    write_atomic(output / "comparison.md", _as_markdown(comparison))
    write_atomic(output / "comparison.tex", "\n\n".join(comparison.paper_tables) + "\n")
    print(_as_plain_text(comparison), flush=True)

    plots_by_board = [plots(board, comparison.keys) for board in comparison.boards[:MAX_PLOTTED_BOARDS]]
    write_atomic(output / "comparison.html", _as_html(comparison, f"Comparison of {output.name}", plots_by_board))
    for number, board_plots in enumerate(plots_by_board, start=1):
        prefix = "comparison" if number == 1 else f"comparison-{number}"
        for plot in board_plots:
            write_atomic(output / f"{prefix}-{plot.name}.pdf", plot.pdf)
    print(f"Comparison: {shown(output / 'comparison.html')} (also .csv, .md and .tex, and the figures as .pdf)")
    return comparison


def _read_and_rank(folders: Sequence[Path], config_dirs: Sequence[Path], request: Request) -> Comparison:
    notes: list[str] = []
    runs = find_runs(folders, config_dirs, notes)
    settings = pool(runs, notes)
    keys = keys_to_show(settings, notes)
    boards = make_boards(settings)
    check_request(request, boards, keys)

    tables = []
    paper_tables = []
    records = []
    for board in boards:
        asked = columns_of(board, request, keys)
        tables.append(make_table(board, keys, asked))
        if board.has_results:
            paper_tables.append(paper_table(board, keys, asked))
        records += make_records(board, keys, asked)
    empty_record = dict.fromkeys(name for record in records for name in record)
    records = [empty_record | record for record in records]
    distinct_notes = list(dict.fromkeys(notes))
    return Comparison(boards, keys, tables, paper_tables, records, distinct_notes[:MAX_NOTES])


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


def _as_html(comparison: Comparison, title: str, plots_by_board: list[list[Plot]]) -> str:
    parts = [text.tag("p", note) for note in comparison.notes]
    for index, table in enumerate(comparison.tables):
        parts.append(text.tag("h2", table.title))
        parts.append(text.html_table(table.rows))
        parts += [text.tag("p", remark) for remark in table.remarks]
        if index < len(plots_by_board):
            parts += [text.html_figure(plot.png, plot.caption) for plot in plots_by_board[index]]
    return text.html_page(title, parts)
