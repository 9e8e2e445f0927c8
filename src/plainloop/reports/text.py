"""Users' text stays text, wherever it is written."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2126; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem } img { max-width: 100% }
.scroll { overflow-x: auto } table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .8rem; border-bottom: 1px solid #dde1e5; text-align: left; white-space: nowrap }
th { background: #f3f5f7 }
figure { display: inline-block; width: 9rem; margin: 0 1rem 1rem 0; font-size: 12px; vertical-align: top }
figure img { width: 100%; image-rendering: pixelated } figcaption { overflow-wrap: anywhere }
.plot { width: 32rem; max-width: 100%; font-size: 13px } .plot img { image-rendering: auto }
"""
LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "]": "{]}",
    "&": r"\&",
    "%": r"\%",
    "$": r"\$",
    "#": r"\#",
    "_": r"\_",
    "*": "{*}",
    "{": r"\{",
    "}": r"\}",
}
MARKDOWN_SPECIAL = re.compile(r"[\\`*_|<>\[\]&$~]")
CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f]")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
NO_FORMULA = re.compile(r"[+-][\d.,]+(e[+-]?\d+|%)?|[+/-]+")  # a signed number, or a label such as + or +/-

Rows = Iterable[Sequence[object]]  # the first is the header


def spreadsheet_text(cell: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    if isinstance(cell, str) and cell.startswith(FORMULA_STARTS) and not NO_FORMULA.fullmatch(cell):
        return f"'{cell}"
    return cell


def plain_table(rows: Rows) -> str:
    cells = []
    for row in rows:
        cells.append([CONTROL_CHARACTER.sub(" ", str(cell)) for cell in row])
    widths = [max(len(cell) for cell in column) for column in zip(*cells)]
    lines = []
    for row_cells in cells:
        padded = [cell.ljust(width) for cell, width in zip(row_cells, widths)]
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def markdown_text(text: object) -> str:
    escaped = MARKDOWN_SPECIAL.sub(lambda match: "\\" + match.group(), str(text))
    return escaped.replace("\n", " ")


def markdown_table(rows: Rows) -> str:
    header, *body = rows
    rule = ["---"] * len(header)
    return "\n".join(_markdown_row(row) for row in [header, rule, *body])


def _markdown_row(row: Sequence[object]) -> str:
    return "| " + " | ".join(markdown_text(cell) for cell in row) + " |"


def latex_text(text: object) -> str:
    return CONTROL_CHARACTER.sub(" ", str(text)).translate(str.maketrans(LATEX_ESCAPES))


def tag(name: str, text: object) -> str:
    return f"<{name}>{html.escape(str(text))}</{name}>"


def html_table(rows: Rows) -> str:
    header, *body = rows
    content = _html_row("th", header) + "".join(_html_row("td", row) for row in body)
    return f'<div class="scroll"><table>{content}</table></div>'


def _html_row(cell_tag: str, row: Sequence[object]) -> str:
    return "<tr>" + "".join(tag(cell_tag, cell) for cell in row) + "</tr>"


def html_image(png: bytes, description: str) -> str:
    encoded = base64.b64encode(png).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{encoded}">'


def html_figure(png: bytes, caption: str) -> str:
    return f'<figure class="plot">{html_image(png, caption)}{tag("figcaption", caption)}</figure>'


def html_page(title: str, parts: Iterable[str]) -> str:
    meta = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head = meta + tag("title", title) + f"<style>{STYLE}</style>"
    body = "\n".join([tag("h1", title), *parts])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def plot_text(text: object) -> str:
    """matplotlib reads $...$ as mathematics, and drops a legend entry that starts with _."""
    escaped = str(text).replace("$", r"\$")
    if escaped.startswith("_"):
        return " " + escaped
    return escaped
