"""Tells sacct's text from other files, and cuts each of its lines at the delimiter.

The results are called pieces, because sacct escapes nothing and so one field may become several.
`from_text` puts the pieces together into rows.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from peergrid.scenarios.readers import dates
from peergrid.scenarios.readers.workloads.log import Reading
from .columns import IDS, USED, key, missing_from

_XDMOD = (
    "jobid jobidraw cluster partition {} account group gid user uid submit eligible start end "
    "elapsed exitcode state nnodes ncpus reqcpus reqmem {} timelimit nodelist jobname"
)
_XDMOD_LAYOUTS = (
    _XDMOD.format("qos", "reqtres alloctres").split(),
    # Earlier versions of XDMoD ask for these columns.
    _XDMOD.format("", "reqgres reqtres").split(),
)
_ONLY_IN_TABLES = {
    "runtime",
    "cpus",
    "gpus",
    "ngpus",
    "numgpus",
    "gpunum",
    "gpucount",
    "gputype",
    "gpushards",
    "features",
}
_CLOCKS = re.compile(
    r"submit|eligible|start|end|elapsed|timelimit|suspended|planned|reserved|\w*cpu(time)?"
)
_CLOCK = r"(?:\d{4}-\d\d-\d\dT|\d+-)?\d\d:\d\d(?::\d\d|\.\d+)"
_COMMA_CELL = re.compile(r"(?:[^,\[]++|\[[^\[\]]*+\]|\[)*+,")
_SPACE_CELL = re.compile(r"(CANCELLED by \d+|None assigned|[^ ]*) ")


@dataclass(frozen=True)
class TextLayout:
    """How a dump of sacct is laid out.

    A dump for the reporting tool XDMoD has no header, so it is given the columns that XDMoD asks
    for.
    """

    header: list[str]
    delimiter: str = "|"
    above: int = 0  # This many lines come before the first row.
    is_padded: bool = False  # The columns have fixed widths, as they do by default.

    def is_mapped_by(self, reading: Reading) -> bool:
        """Tells whether `workload.columns` shows the file to be a job table, and not sacct's."""
        mapped = {key(heading) for _, heading in reading.columns}
        is_foreign = not mapped <= {*USED} or bool(missing_from(self.header))
        return bool(mapped) and mapped <= {*self.header} and is_foreign


def layout_of(head: Sequence[str]) -> TextLayout | None:
    """Returns the layout that a file's first lines show, or None if they are not sacct's."""
    for number, line in enumerate(head):
        if "id" in line.lower() and (layout := _headed(line, head[number + 1 :], number + 1)):
            return layout
        pieces = line.split("|")
        first_date = next((n for n, piece in enumerate(pieces) if _is_moment(piece)), None)
        for header in _XDMOD_LAYOUTS:
            submit = header.index("submit")
            if len(pieces) >= len(header) and first_date == submit:
                return TextLayout(header, above=number)
    return None


def pieces_of(
    lines: Iterable[tuple[int, str]], layout: TextLayout
) -> Iterator[tuple[int, list[str]]]:
    """Yields the number and the pieces of each line, without headers and empty lines."""
    header, delimiter = layout.header, layout.delimiter
    blank, recut = f" \t{delimiter}", _cutter(layout)
    for number, line in lines:
        if number <= layout.above or not line.strip(blank):
            continue
        pieces = line.split(delimiter)
        # sacct itself quotes nothing, but a spreadsheet that has saved its output does.
        if '"' in line and (quoted := _unquoted(line, layout)):
            pieces = quoted
        elif recut and len(pieces) > len(header):
            pieces = recut(line)
        is_heading = not pieces[0].isdecimal() and key(pieces[0]) == header[0]
        # The header comes again in files that were joined.
        if not (is_heading and list(map(key, pieces)) == header):
            yield number, pieces


def _is_moment(text: str) -> bool:
    return dates.is_date(text) or bool(re.fullmatch(r"[12]\d{9}", text))


def _headed(line: str, below: Sequence[str], above: int) -> TextLayout | None:
    """Returns the layout if this line is a header of sacct, under any delimiter."""
    line = line.strip(" ")
    gaps = set(re.findall(r"\W+", line))
    own = [gaps.pop().strip(" ") or " "] if len(gaps) == 1 else []
    under = next(filter(str.strip, below), "")
    is_padded = bool(re.fullmatch(r"[- ]+", under)) or "  " in line
    for delimiter in (*own, *",;\t|", " "):
        headings = line.split(None if delimiter == " " else delimiter)
        header = list(map(key, headings))
        if set(IDS).isdisjoint(header) or _ONLY_IN_TABLES & set(header):
            continue
        # A dump that lacks a needed column still counts as sacct's, so that the error can give the
        # sacct command that makes a complete dump.
        looks_so = delimiter in ("|", " ") and "_" not in line and set(USED) & set(header) - {*IDS}
        if looks_so or not missing_from(header):
            return TextLayout(header, delimiter, above, is_padded and delimiter == " ")
    return None


def _unquoted(line: str, layout: TextLayout) -> list[str] | None:
    if layout.delimiter not in (",", ";", "\t") and not line.startswith('"'):
        return None
    try:
        return next(csv.reader([line], delimiter=layout.delimiter[0], strict=True))
    except csv.Error:  # Then the quote is part of a user's text.
        return None


def _cutter(layout: TextLayout) -> Callable[[str], list[str]] | None:
    """Returns a function that cuts lines, if sacct also writes the delimiter within its values."""
    if layout.delimiter == ",":
        return _cut_at_commas
    if layout.delimiter == " ":
        return lambda line: _SPACE_CELL.findall(f"{line} ")
    if layout.delimiter == ":":
        row = re.compile(":".join(f"((?>{_with_colons(name)}[^:]*))" for name in layout.header))
        return lambda line: list(cut.groups()) if (cut := row.fullmatch(line)) else line.split(":")
    return None


def _cut_at_commas(line: str) -> list[str]:
    """Cuts at commas, but not within brackets or a list of TRES.

    A list of TRES goes on until a resource is named for the second time.
    """
    pieces: list[str] = []
    listed: set[str] = set()
    for cell in _COMMA_CELL.findall(f"{line},"):
        tres = re.match(r"(billing|cpu|mem|node|energy|vmem|pages|\w+/[^=\s]+)=", cell)
        if tres and listed and tres[1] not in listed:
            pieces[-1] += f",{cell[:-1]}"
            listed.add(tres[1])
        else:
            pieces.append(cell[:-1])
            listed = {tres[1]} if tres else set()
    return pieces


def _with_colons(name: str) -> str:
    """Returns a pattern for the part of this column's values that may hold colons."""
    if _CLOCKS.fullmatch(name):
        return f"(?:{_CLOCK})?"
    if name.endswith("exitcode"):
        return r"(?:\d+:)?"
    if name.endswith("gres"):
        return r"(?:(?:PER_[A-Z]+:)?[a-z]\w*:(?:[a-z][\w.-]*:(?=\d))?)?"
    return r"(?:[^:]*gres/\w+:)*" if name.endswith("tres") else ""
