"""Draws a job's story as a sequence diagram, for `peergrid explain --diagram`.

Each peer has a vertical *lifeline*, and each line of the story has a row. Rows are evenly spaced,
since milliseconds and hours matter alike, and a long silence gets a row that says how long it was.
Positions are worked out here in pixels. Users' text is only ever data, and never an expression.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any
from unicodedata import east_asian_width

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import InputError, printable
from .page.figure import FAINT_INK, INK, Spec, view_of
from .page.shortening import shortened
from .paper.drawing import render
from .story import Line, Note, Sending, moment

FORMATS = ("svg", "pdf")
MOST_LIFELINES, MOST_ROWS = 60, 600
SILENCE = 60 * SECOND
# Names stand over their lifelines if there are at most this many, and otherwise slant.
_MOST_LEVEL_NAMES = 7
_LONGEST_NAME, _LONGEST_TEXT = 22, 130
_WIDER_FONT = 1.15
# These are pixels.
_ROW, _LETTER, _TIMES_WIDTH = 28, 5.6, 90
_BLUE, _RED, _AMBER, _GREY = "#0b5cad", "#c62828", "#a15c00", "#c9d0d7"
_RECORD, _FAULT, _PAPER = "#fff4c2", "#ffd9d6", "#ffffff"
_KEY = (
    "Times are seconds, and the rows are not to scale. An arrow is in the row of its sending. "
    "A red cross marks a message that its receiver never handled. Yellow notes are the job's "
    "records, and red notes are faults."
)


def write_diagram(job: str, lines: Sequence[Line], path: Path) -> list[str]:
    """Draw the story of the job HOME/JOB in a file, and return notices for the user."""
    if (format_ := path.suffix[1:].lower()) not in FORMATS:
        raise InputError(f"--diagram {path}: give a name that ends in .svg or .pdf")
    drawing = render(diagram(lines), printable(f"The messages of {job}"), _KEY)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(drawing.by_format[format_])
    except OSError as error:
        raise InputError(f"--diagram {path}: cannot be written: {error.strerror}") from None
    lacks_glyphs = format_ == "pdf" and drawing.lacks_glyphs
    return [f"the font lacks some letters of {path}: use SVG"] if lacks_glyphs else []


def diagram(lines: Sequence[Line]) -> Spec:
    """Return the Vega-Lite specification of a story."""
    if (extra := len(lines) - MOST_ROWS) > 1:
        half = MOST_ROWS // 2
        gap = Note(lines[half].time, "", f"{extra:,} lines are left out here: explain prints them")
        lines = [*lines[:half], gap, *lines[-half:]]
    canvas = _Canvas(lines)
    for before, line in zip([*lines[:1], *lines], lines, strict=False):
        # A note that counts repeated messages says itself how long they went on.
        if line.time - before.time >= SILENCE and before.site:
            canvas.remark(f"{show_duration((line.time - before.time) / SECOND)} later")
        if isinstance(line, Sending):
            canvas.arrow(line)
        elif line.site:
            canvas.note(line)
        else:
            canvas.remark(line.text)
    return canvas.finish()


class _Canvas:
    """Collects the marks of a diagram, row by row from the top."""

    def __init__(self, lines: Sequence[Line]) -> None:
        notes = [line for line in lines if isinstance(line, Note) and line.site]
        holders = list(dict.fromkeys(note.site for note in notes if not note.is_fault))
        # The peers that held the job come first, so it is only bystanders that share a lifeline.
        peers = holders.copy()
        for line in lines:
            if isinstance(line, Sending):
                peers += [line.site, *(receiver.name for receiver in line.receivers)]
        peers = list(dict.fromkeys([*peers, *(note.site for note in notes)]))
        self._names = shortened(peers, _LONGEST_NAME)
        if len(peers) > MOST_LIFELINES:
            self._names[MOST_LIFELINES - 1 :] = [f"{len(peers) - MOST_LIFELINES + 1:,} others"]
        self._is_crowded = len(self._names) > _MOST_LEVEL_NAMES
        step = max(20, 700 // len(self._names)) if self._is_crowded else 150
        # Most arrows are between the holders, so those get more room.
        steps = [max(step, 80) if n < len(holders) else step for n in range(len(self._names) - 1)]
        self._lifelines = list(accumulate(steps, initial=_TIMES_WIDTH + 30))
        self._x = {
            peer: self._lifelines[min(n, MOST_LIFELINES - 1)] for n, peer in enumerate(peers)
        }
        self._y, self._right = 0, self._lifelines[-1] + 40.0
        self._marks: dict[str, list[dict[str, Any]]] = defaultdict(list)

    def note(self, note: Note) -> None:
        x, y = self._x[note.site], self._next_row(note.time) - 4
        text = f"{note.site}: {note.text}" if self._is_crowded else note.text
        self._label(x + 10, y, text, INK, _FAULT if note.is_fault else _RECORD, 10)
        self._sign(x, y, "square", INK)

    def remark(self, text: str) -> None:
        self._y += _ROW
        self._add(
            "rules", x=0, x2=self._lifelines[-1] + 40, y=self._y - 4, y2=self._y - 4, ink=_GREY
        )
        self._label(self._lifelines[0] + 10, self._y - 4, text, FAINT_INK, _PAPER, 8)

    def arrow(self, sending: Sending) -> None:
        start, y, receivers = (
            self._x[sending.site],
            self._next_row(sending.time) + 5,
            sending.receivers,
        )
        is_handled = [receiver.took is not None for receiver in receivers]
        is_plain = all(receiver.fate == "delivered" for receiver in receivers)
        ink = _BLUE if is_plain else _AMBER if any(is_handled) else _RED
        ends = [self._x[receiver.name] for receiver in receivers]
        left, right = min(start, *ends), max(start, *ends)
        self._add("rules", x=left, x2=right, y=y, y2=y, ink=ink)
        self._sign(start, y, "circle", ink)
        for end, was_handled in dict.fromkeys(zip(ends, is_handled, strict=True)):
            if not was_handled:
                self._sign(end, y, "cross", _RED)
            elif end > start:
                self._sign(end - 4, y, "triangle-right", ink)
            else:
                self._sign(end + 4, y, "triangle-left", ink)
        # Among many lifelines, the eye cannot follow one up to its name.
        to = receivers[0].name if len(receivers) == 1 else f"{len(receivers):,} peers"
        who = f"{sending.site} → {to}: " if self._is_crowded else ""
        text = f"{who}{sending.kind} ({sending.fate}) {sending.fields}".rstrip()
        self._label(left + 10, y - 11, text, INK if is_plain else ink, _PAPER, 6)

    def finish(self) -> Spec:
        bottom = self._y + _ROW
        for x, name in zip(self._lifelines, self._names, strict=True):
            self._add("lifelines", x=x, x2=x, y=0, y2=bottom, ink=_GREY)
            self._add("above", x=x, y=-6, text=printable(name), ink=INK)
            self._add("below", x=x, y=bottom + 6, text=printable(name), ink=INK)
        slant = {"angle": 300} if self._is_crowded else {}
        above = {"align": "left"} if slant else {"baseline": "bottom"}
        below = {"align": "right"} if slant else {"baseline": "top"}
        marks: dict[str, Spec] = {
            "lifelines": {"type": "rule"},
            "rules": {"type": "rule", "strokeWidth": 1.2},
            "boxes": {"type": "rect", "cornerRadius": 2},
            "signs": {"type": "point", "filled": True, "opacity": 1},
            "labels": {"type": "text", "align": "left"},
            "times": {"type": "text", "align": "right"},
            "above": {"type": "text", **slant, **above},
            "below": {"type": "text", **slant, **below},
        }
        tables = {name: pl.DataFrame(self._marks[name], infer_schema_length=None) for name in marks}
        layers = [
            _layer(name, mark, tables[name].columns)
            for name, mark in marks.items()
            if len(tables[name])
        ]
        chart = {"width": self._right, "height": bottom, "autosize": "pad", "layer": layers}
        return view_of("", chart, "", **tables).spec

    def _next_row(self, time: int) -> int:
        self._y += _ROW
        self._add("times", x=_TIMES_WIDTH, y=self._y - 4, text=moment(time), ink=FAINT_INK)
        return self._y

    def _label(self, x: int, y: int, text: str, ink: str, ground: str, half_height: int) -> None:
        text = " ".join(printable(text).split())
        if len(text) > _LONGEST_TEXT:
            text = text[: _LONGEST_TEXT - 1] + "…"
        end = x + 8 + _LETTER * sum(map(_breadth, text))
        # The viewer of an SVG may have only a wider font, which must not run off the edge.
        self._right = max(self._right, x + (end - x) * _WIDER_FONT)
        self._add("boxes", x=x - 4, x2=end, y=y - half_height, y2=y + half_height, ink=ground)
        self._add("labels", x=x, y=y, text=text, ink=ink)

    def _sign(self, x: int, y: int, shape: str, ink: str) -> None:
        angle, size = {"cross": (45, 130), "circle": (0, 25), "square": (0, 30)}.get(shape, (0, 80))
        self._add("signs", x=x, y=y, shape=shape, angle=angle, size=size, ink=ink)

    def _add(self, table: str, **cells: Any) -> None:
        self._marks[table].append(cells)


def _breadth(letter: str) -> float:
    """Roughly how wide a letter is, as a multiple of the usual width."""
    if east_asian_width(letter) in "WF" or letter in "mwMW%→":
        return 1.9
    return 0.55 if letter in " .,:;()[]/'fijlt" else 1.35 if letter.isupper() else 1.1


def _layer(name: str, mark: Spec, columns: Sequence[str]) -> Spec:
    """Each column of a table sets the channel of its name, with no scale in between."""
    encoding: Spec = {}
    for column in columns:
        channel: Spec = {"field": column}
        if column not in ("x2", "y2", "text"):
            is_text = column in ("ink", "shape")
            channel |= {"type": "nominal" if is_text else "quantitative", "scale": None}
        encoding["color" if column == "ink" else column] = channel
    return {"data": {"name": name}, "mark": mark, "encoding": encoding}
