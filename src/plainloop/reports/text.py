"""Users' text stays text, wherever it is written."""

import base64
import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2126; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem } img { max-width: 100% }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #dde1e5; text-align: left } th { background: #f3f5f7 }
figure { display: inline-block; width: 9rem; margin: 0 1rem 1rem 0; font-size: 12px; vertical-align: top }
figure img { width: 100%; image-rendering: pixelated } figcaption { overflow-wrap: anywhere }
"""
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": "$<$", ">": "$>$"}
LATEX |= {"|": "$|$", "[": "{[}", "]": "{]}"} | {character: "\\" + character for character in "&%$#_{}"}
Rows = Iterable[Sequence[Any]]


def spreadsheet_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula."""
    risky = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky and not re.fullmatch(r"[+-][\d.]+(e[+-]?\d+)?", cell) else cell


def plain_table(rows: Rows) -> str:
    cells = [[re.sub(r"[\x00-\x1f\x7f]", " ", str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells)


def markdown_text(text: Any) -> str:
    return re.sub(r"([\\`*_|<>\[\]&$~])", r"\\\1", str(text)).replace("\n", " ")


def markdown_table(rows: Rows) -> str:
    header, *body = [[markdown_text(cell) for cell in row] for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def latex_table(rows: Rows) -> str:
    cells = [[str(cell).translate(str.maketrans(LATEX)) for cell in row] for row in rows]
    header, *body = [" & ".join(row) + r" \\" for row in cells]
    return "\n".join([rf"\begin{{tabular}}{{{'l' * len(cells[0])}}}", header, r"\hline", *body, r"\end{tabular}"])


def tag(name: str, text: Any) -> str:
    return f"<{name}>{html.escape(str(text))}</{name}>"


def html_table(rows: Rows) -> str:
    lines = ["".join(tag("td" if i else "th", cell) for cell in row) for i, row in enumerate(rows)]
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def html_image(png: bytes, description: str) -> str:
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{base64.b64encode(png).decode()}">'


def html_page(title: str, parts: Iterable[str]) -> str:
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width">{tag("title", title)}'
    body = "\n".join([tag("h1", title), *parts])
    return f'<!doctype html>\n<html lang="en"><head>{head}<style>{STYLE}</style></head><body>\n{body}\n</body></html>\n'


def plot_text(text: Any) -> str:
    """matplotlib reads $...$ as mathematics, and drops a legend entry that starts with _."""
    return re.sub("^_", " _", str(text).replace("$", r"\$"))
