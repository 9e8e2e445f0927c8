"""`plainloop compare`: the leaderboard, on the terminal and as CSV, Markdown, LaTeX and HTML."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plainloop.base.errors import UserError
from plainloop.reports import text
from plainloop.reports.leaderboard import Board, Setting, boards, differing_keys, find_runs, pool
from plainloop.reports.sweep_plots import plots
from plainloop.runs.files import write_atomic
from plainloop.runs.folder import shown

OUTCOMES = ("failed", "diverged", "unfinished", "pruned")
TERMINAL_ROWS = 30


@dataclass
class Comparison:
    boards: list[Board]
    keys: list[str]
    records: list[dict[str, Any]]  # the rows of comparison.csv


def compare(folders: Sequence[Path], output: Path) -> Comparison:
    notes: list[str] = []
    if not (runs := find_runs(folders, notes)):
        raise UserError(" ".join([f"There are no runs in {folders[0]}. A run's folder has a result.json.", *notes[:1]]))
    settings = pool(runs, notes)
    keys, ranked, notes = differing_keys(settings), boards(settings), list(dict.fromkeys(notes))[:12]
    terminal, markdown, latex, page = [], [], [], []
    for board in ranked:
        title, rows, remarks = _title(board), _rows(board, keys), _remarks(board)
        more = [f"... and {len(rows) - 1 - TERMINAL_ROWS} more in comparison.csv"] * (len(rows) > TERMINAL_ROWS + 1)
        terminal += ["", title, text.plain_table(rows[: TERMINAL_ROWS + 1]), *more, *remarks]
        markdown += [text.markdown_text(title), text.markdown_table(rows), *map(text.markdown_text, remarks)]
        latex.append(text.latex_table(rows))
        page += [text.tag("h2", title), text.html_table(rows), *(text.tag("p", remark) for remark in remarks)]
        page += plots(board, keys) if board in ranked[:4] else []
    records = [_record(board, setting, keys) for board in ranked for setting in board.settings]
    table = io.StringIO()
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    csv.writer(table, lineterminator="\n").writerows([map(text.spreadsheet_text, row) for row in rows])
    contents = {
        "csv": table.getvalue(),
        "md": "\n\n".join(markdown + [text.markdown_text(note) for note in notes]) + "\n",
        "tex": "\n\n".join(latex) + "\n",
        "html": text.html_page(f"Comparison of {output.name}", [*(text.tag("p", note) for note in notes), *page]),
    }
    for suffix, content in contents.items():
        write_atomic(output / f"comparison.{suffix}", content)
    print("\n".join([*terminal, *notes, f"Comparison: {shown(output / 'comparison.html')} (also .csv, .md and .tex)"]))
    return Comparison(ranked, keys, records)


def _test(board: Board, setting: Setting) -> Any:
    """The leader's test scores. No other setting's are shown, so that nobody picks by them."""
    return setting.pooled(board.monitor.replace("val/", "test/")) if board.monitor and setting.rank == 1 else []


def _record(board: Board, setting: Setting, keys: list[str]) -> dict[str, Any]:
    counts, test = Counter(run.outcome for run in setting.runs), _test(board, setting)
    values = {key: setting.values.get(key) for key in keys}
    record = {"rank": setting.rank} | {k: str(v) if isinstance(v, list) else v for k, v in values.items()}
    record |= {"metric": board.monitor, **setting.statistics(), **{name: counts[name] for name in OUTCOMES}}
    return record | {"p_corrected": setting.p, "verdict": setting.verdict, "test": test.mean() if len(test) else None}


def _number(value: float | None) -> str:
    if value is None:
        return ""
    return format(value, ".5g" if abs(value) >= 100 else ".2g" if 0 < abs(value) < 0.01 else ".4f")


def _rows(board: Board, keys: list[str]) -> list[list[str]]:
    """The table for people. Columns with nothing in them are dropped."""
    rows = [["rank", *keys, "n", "mean", "std", "95% interval", "not finished", "verdict"]]
    for setting in board.settings:
        record = _record(board, setting, keys)
        values = [setting.values.get(key, "") for key in keys]
        row = [str(setting.rank or "-"), *(f"{v:.6g}" if isinstance(v, float) else str(v) for v in values)]
        row += [str(record["n"]), _number(record["mean"]), _number(record["std"])]
        row.append(" to ".join(_number(record[end]) for end in ("ci95_low", "ci95_high") if record[end] is not None))
        row.append(", ".join(f"{record[name]} {name}" for name in OUTCOMES if record[name]))
        rows.append([*row, setting.verdict + ("" if setting.p is None else f" (p = {setting.p:.2g})")])
    used = [i for i, column in enumerate(zip(*rows[1:])) if any(column)]
    return [[row[i] for i in used] for row in rows]


def _title(board: Board) -> str:
    return f"Ranked on {board.monitor}" if board.monitor else "Not ranked: these runs have no validation metric"


def _remarks(board: Board) -> list[str]:
    leader, remarks = board.settings[0], []
    if not board.monitor or not leader.rank:
        return []
    if leader.folded:
        remarks.append("n counts folds, with seeds averaged in each. Folds share training data, so no verdict holds.")
    elif max(len(setting.scores) for setting in board.settings) == 1:
        remarks.append("With one seed, whether a difference is real cannot be told. Add seed=0,1,2.")
    else:
        remarks.append("n counts seeds. The interval is seed noise on this split; it says nothing of other splits.")
        if len(board.settings) > 1:
            remarks.append("Verdicts: t-tests paired by seed, corrected for all pairs of settings.")
    if len(test := _test(board, leader)):
        spread = f" (std {_number(test.std(ddof=1))}, n = {len(test)})" if len(test) > 1 else ""
        remarks.append(f"The leader's {board.monitor.replace('val/', 'test/')}: {_number(test.mean())}{spread}")
    return remarks
