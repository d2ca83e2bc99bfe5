"""An overview is lines of text and small tables, which a terminal or a notebook's cell shows.

In a cell, users' text is escaped, and the size is bounded whatever the overview holds. No colour is
set, so the text follows the notebook's theme.
"""

from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from .errors import printable

ROWS_SHOWN, COLUMNS_SHOWN, PARTS_SHOWN, NOTICES_SHOWN = 40, 20, 60, 8
_LONGEST_CELL, _LONGEST_LINE = 200, 1200  # These are in characters.
_PADDING = "padding:0.3em 0.5em"
# With these classes, MathJax does not take the text between two `$` for a formula.
_OPENING = '<div class="tex2jax_ignore mathjax_ignore" style="overflow-x:auto">'


class Line(NamedTuple):
    """A sentence or a few. A bold line is an answer, or a reason to doubt one."""

    text: str
    is_bold: bool = False


class Table(NamedTuple):
    """A table whose first `labels` columns hold text, and whose others hold figures."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1


Part = Line | Table


def as_html(parts: Iterable[Part], notices: Sequence[str] = ()) -> str:
    """Return an overview as HTML for a notebook's cell, with the first notices below it."""
    notes = [Line(f"note: {notice}") for notice in notices[:NOTICES_SHOWN]]
    if len(notices) > NOTICES_SHOWN:
        notes.append(Line(f"There are {len(notices) - NOTICES_SHOWN:,} more notes."))
    shown = list(parts)
    if len(shown) > PARTS_SHOWN:
        shown[PARTS_SHOWN:] = [Line(f"There are {len(shown) - PARTS_SHOWN:,} more lines.")]
    body = [_table(part) if isinstance(part, Table) else _line(part) for part in shown]
    small = f'<div style="font-size:90%;opacity:0.75">{"".join(map(_line, notes))}</div>'
    return f"{_OPENING}{''.join(body)}{small if notes else ''}</div>"


def short(name: str, most: int) -> str:
    """Shorten a name by cutting out its middle, since long names often differ only at one end."""
    return name if len(name) <= most else f"{name[: (most - 1) // 2]}…{name[-(most // 2) :]}"


def _text(text: str, most: int) -> str:
    # A file's name may hold bytes that are not UTF-8, which a notebook could not store.
    return escape(printable(short(text, most))).encode(errors="replace").decode()


def _line(line: Line) -> str:
    text = _text(line.text, _LONGEST_LINE)
    return f'<p style="margin:0.2em 0">{f"<b>{text}</b>" if line.is_bold else text}</p>'


def _table(table: Table) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        sides = ("left" if at < table.labels else "right" for at in range(COLUMNS_SHOWN))
        return "".join(
            f'<{tag} style="text-align:{side};{_PADDING}">{_text(cell, _LONGEST_CELL)}</{tag}>'
            for side, cell in zip(sides, cells, strict=False)
        )

    rows = "".join(f"<tr>{row('td', cells)}</tr>" for cells in table.rows[:ROWS_SHOWN])
    html = (
        f'<table style="margin:0.6em 0"><thead><tr>{row("th", table.headings)}</tr></thead>'
        f"<tbody>{rows}</tbody></table>"
    )
    for what, count, most in (
        ("rows", len(table.rows), ROWS_SHOWN),
        ("columns", len(table.headings), COLUMNS_SHOWN),
    ):
        if count > most:
            html += _line(Line(f"These are the first {most} of {count:,} {what}."))
    return html
