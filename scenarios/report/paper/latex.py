"""Writes a table as LaTeX that needs no package, and compiles with any engine."""

import re
import unicodedata
from textwrap import wrap

from peergrid.scenarios.display import short
from peergrid.scenarios.report.page.table import ReportTable
from .labels import one_line

ROWS_A_PAGE, HEADING_WIDTH = 35, 10
_SPELT = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # Without braces, these would be read as an argument of the line break before them.
    **{sign: f"{{{sign}}}" for sign in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "…": r"\dots{}",
    "≥": r"$\geq$",
    "≤": r"$\leq$",
    "\u00a0": "~",
    "\u00d7": r"$\times$",
    "\u2011": "-",
    "\u2013": "--",
    "\u2014": "---",
    "\u2212": "$-$",
    **{
        letter: f"\\{name}{{}}"
        for letter, name in zip(
            "ßæÆøØłŁœŒ", ["ss", "ae", "AE", "o", "O", "l", "L", "oe", "OE"], strict=True
        )
    },
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# If the document loads graphicx, a table that is too wide is shrunk to the width of the text.
_FLOAT = r"""\begin{table}
\centering\footnotesize\setlength{\tabcolsep}{4pt}\renewcommand{\arraystretch}{1.15}
\caption{%(caption)s}
\label{tab:%(label)s}
\smallskip
\sbox0{\begin{tabular}{%(alignment)s}
\hline
%(headings)s \\
\hline
%(rows)s \\
\hline
\end{tabular}}
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0
\end{table}
"""


def as_latex(table: ReportTable, label: str) -> str:
    """Return the table as LaTeX. A float cannot span pages, so a long table becomes several."""
    sides = ["l" if column.shown_as == "text" else "r" for column in table.columns]
    headings = (_heading(c.heading, side) for c, side in zip(table.columns, sides, strict=True))
    common = {"alignment": "".join(sides), "headings": "\n& ".join(headings)}
    rows = [" & ".join(map(_cell, row, sides)) for row in table.rows()]
    floats = []
    for page, first in enumerate(range(0, len(rows) or 1, ROWS_A_PAGE), 1):
        caption = f"{table.title}, continued." if first else f"{table.title}. {table.caption}"
        own = {
            "caption": escaped(caption.strip()),
            "label": f"{label}:{page}" if first else label,
            "rows": " \\\\\n".join(rows[first : first + ROWS_A_PAGE]),
        }
        floats.append(_FLOAT % (common | own))
    return "\\clearpage\n".join(floats)


def escaped(words: str) -> str:
    # LaTeX sets two hyphens, quotes or commas in a row as another sign, so they are kept apart.
    parts = re.split(r"(?<=[-',])(?=[-',])", unicodedata.normalize("NFC", one_line(words)))
    return "{}".join("".join(map(_character, part)) for part in parts)


def _character(sign: str) -> str:
    if sign in _SPELT or sign.isascii():
        return _SPELT.get(sign, sign)
    letter, *accents = list(unicodedata.normalize("NFD", sign))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{letter}}}"
    # pdflatex stops at a character that it does not know, so it is given the code point.
    return rf"\ifdefined\Umathchar {sign}\else{{[U+{ord(sign):04X}]}}\fi{{}}"


def _heading(words: str, side: str) -> str:
    lines = wrap(short(words, 80), HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
    stacked = r"\\".join(map(escaped, lines))
    if len(lines) < 2:
        return stacked
    return rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{stacked}\end{{tabular}}"


def _cell(words: str, side: str) -> str:
    if side == "l":
        return escaped(short(words, 80))
    return "--" if words == "-" else escaped(re.sub(r"-(?=\d)", "\u2212", words))
