"""Reads sacct's text into rows, and leaves out the rows of job steps.

By default sacct pads its columns to fixed widths, and ends a value that is too long with `+`. With
--parsable2 it writes delimiters but escapes nothing, so a `|` or a line break may be part of a
user's text. Cutting a line at each delimiter therefore gives pieces, of which several may belong to
one field. Only columns of free text can hold such characters. The values of the other columns have
known forms, which show the column that each piece belongs to.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path

from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.files import numbered_lines
from peergrid.scenarios.readers.tables import RULE, Sheet, aligned_cells
from peergrid.scenarios.readers.workloads.log import Log, Reading
from peergrid.scenarios.readers.workloads.runs import Remarks
from .columns import (
    COMMAND,
    ESSENTIAL,
    IDS,
    NAMES,
    USED,
    key,
    missing_from,
)
from .jobs import sacct_log
from .layout import TextLayout, pieces_of

_NO_LOSS = ("state", *NAMES)  # These may be cut short, since their first letters are enough.

_FREE_TEXT = {
    "jobname",
    "comment",
    "admincomment",
    "systemcomment",
    "constraints",
    "submitline",
    "workdir",
    "wckey",
    "extra",
    "container",
    "licenses",
    "stdin",
    "stdout",
    "stderr",
}
_NAMES = {"account", "reservation", "qos"}  # These may hold a delimiter, but seldom do.
_LISTS = {"nodelist", "partition", "reqgres", "allocgres", "flags"}  # These are lists with commas.
_DURATION = r"(\d+-)?\d+(:\d\d)+(\.\d+)?|invalid"
_FORMS = {
    name: re.compile(form, re.IGNORECASE)
    for names, form in {
        "jobid jobidraw": r"\d+([_+.]\S*)?",
        "submit eligible start end": r"\d{4}-\d\d-\d\d[T ][\d:]+\S*|\d{9,}|unknown|none|",
        "elapsed suspended cputime totalcpu systemcpu usercpu": _DURATION,
        "planned reserved": f"{_DURATION}|",
        "timelimit timelimitraw": r"[\d:-]*|unlimited|partition_limit|invalid",
        "elapsedraw cputimeraw uid gid wckeyid associd dbindex": r"\d*",
        "alloccpus ncpus reqcpus allocnodes": r"[\d.]+[KM]?",
        "nnodes reqnodes ntasks": r"[\d.KM-]*",
        "reqmem": r"([\d.]+[KMGTP?]?[cn]?)?",
        "exitcode derivedexitcode": r"(\d+:\d+)?",
        "state": r"(?-i:[A-Z_]+)( by \S+|\+)?",
        "alloctres reqtres": r"(\S+=\S+)?",
    }.items()
    for name in names.split()
}
# `_aligned` uses these to look at a column's left and right neighbours. Each pair has the offset to
# the neighbour, and the index of the neighbour's outermost piece in its list of `readings`.
_SIDES = ((-1, -1), (1, 0))
# A line begins a row if this many fields have the right forms. Fewer could match by chance.
_START_OF_A_ROW = 3

_ONLY_OF_JOBS = ("user", "group", "partition", "timelimit", "timelimitraw", "qos", "reqtres")


def read_sacct(path: Path, reading: Reading, layout: TextLayout) -> Log:
    header, split = layout.header, reading.split and key(reading.split)
    if missing := missing_from(header):
        raise InputError(f"{path}: this sacct output has no {missing}. Run: {COMMAND}")
    if split and split not in header:
        raise InputError(f"{path}: split: {unknown('column', split, header)}")
    remarks = Remarks(path)
    used = {name: header.index(name) for name in (*USED, split) if name and name in header}
    steps, pick = _StepDetector(used), itemgetter(*used.values())
    lines, rows = [], []
    for line, whole in _rows(path, layout, remarks):
        if steps.is_step(whole):
            remarks.skipped["job_step"] += 1
            continue
        if None in (row := pick(whole)):
            unclear = [name for name, cell in zip(used, row, strict=True) if cell is None]
            if set(unclear) & {*ESSENTIAL, split}:
                raise InputError(
                    f"{path}, line {line}: a {layout.delimiter!r} inside a field leaves it unclear "
                    f"which is {some(unclear)}. Leave out columns of free text: {COMMAND}"
                )
            remarks.repaired["unclear_label"] += 1
        lines.append(line)
        rows.append(row)
    if remarks.skipped["job_step"] and not rows:
        remarks.notices.append(f"{path.name}: every JobID has a '.', so every row is a job step")
    sheet = Sheet.of_rows(path, list(used), rows, lines).stripped()
    if layout.is_padded:
        for name in (name for name in NAMES if name != "reason"):
            is_cut = sheet.optional(name).str.ends_with("+")
            remarks.about(is_cut, f"the {name} is cut off, so several may count as one")
    return sacct_log(sheet, reading, remarks)


def _rows(
    path: Path, layout: TextLayout, remarks: Remarks
) -> Iterator[tuple[int, list[str | None]]]:
    if layout.is_padded:
        yield from _padded_rows(path, numbered_lines(path), layout)
    else:
        builder = _RowBuilder(path, layout.header, layout.delimiter)
        yield from builder.rows(pieces_of(numbered_lines(path), layout))
        remarks.repaired["line_break"] = builder.continued_lines


def _padded_rows(
    path: Path, lines: Iterable[tuple[int, str]], layout: TextLayout
) -> Iterator[tuple[int, list[str | None]]]:
    """Cuts each line at the widths that the dashes under the headings show."""
    header = layout.header
    needed = [n for n, name in enumerate(header) if name in USED and name not in _NO_LOSS]
    identity = header.index("jobid" if "jobid" in header else "jobidraw")
    spans: list[tuple[int, int]] = []
    for number, line in lines:
        if number <= layout.above or not (words := line.split()):
            continue
        if RULE.fullmatch(line):
            spans = [dashes.span() for dashes in re.finditer("-+", line)]
            continue
        # The header comes again in files that were joined.
        if key(words[0]) == header[0] and list(map(key, words)) == header:
            continue
        if len(spans) != len(header) or not (row := aligned_cells(line, spans)):
            raise InputError(
                f"{path}, line {number}: it does not line up with the dashes under the headings. "
                f"Use --parsable2: {COMMAND}"
            )
        is_step = "." in row[identity]  # A step is dropped later, so its values may be cut off.
        for column in () if is_step else needed:
            if header[column].startswith("timelimit") and row[column].startswith("Partition"):
                row[column] = ""
            elif row[column].endswith("+"):
                raise InputError(
                    f"{path}, line {number}: {header[column]} is cut off, as {row[column]!r}. "
                    f"sacct cuts its columns short without --parsable2: {COMMAND}"
                )
        yield number, list(row)


class _RowBuilder:
    """Puts the pieces of delimited lines together into rows that have one cell for each column."""

    def __init__(self, path: Path, header: Sequence[str], delimiter: str) -> None:
        self.path, self.header, self.delimiter = path, header, delimiter
        self.continued_lines = 0
        self._is_text = [name in _FREE_TEXT for name in header]
        free = _FREE_TEXT | _LISTS if delimiter == "," else _FREE_TEXT
        self._is_free = [name in free for name in header]
        self._is_free_or_name = [name in free | _NAMES for name in header]
        self._forms = [_FORMS.get(name) for name in header]

    def rows(
        self, lines: Iterable[tuple[int, list[str]]]
    ) -> Iterator[tuple[int, list[str | None]]]:
        """Yields each row with its line number. A cell is None if its piece is in doubt."""
        begun: list[str] = []  # This is the start of a row that a line break has interrupted.
        began = rows = 0
        for number, pieces in lines:
            row: Sequence[str | None] | None = None
            if begun and len(pieces) > 1:
                joined = [*begun[:-1], f"{begun[-1]}\n{pieces[0]}", *pieces[1:]]
                if len(pieces) < len(self.header) or not self._aligned(pieces):
                    if row := self._aligned(joined):
                        number = began
                    elif self._breaks_off(joined):
                        begun = joined
                        self.continued_lines += 1
                        continue
                if row:
                    self.continued_lines += 1
                else:
                    self._end_of_last_row(began, begun, rows)
                begun = []
            elif begun:
                self.continued_lines += 1
                continue
            row = row or (pieces if len(pieces) == len(self.header) else self._aligned(pieces))
            row = row or self._aligned(pieces, self._is_free_or_name)
            if row:
                rows += 1
                yield number, list(row)
            elif self._breaks_off(pieces):
                begun, began = pieces, number
            else:
                self._end_of_last_row(number, pieces, rows)
        if begun:
            self._end_of_last_row(began, begun, rows)

    def _end_of_last_row(self, number: int, pieces: list[str], rows: int) -> None:
        """Skips a line that continues the free text at the end of the previous row.

        Raises InputError if the line cannot be such a continuation.
        """
        has_anchor = any(self._forms[: len(pieces)])
        is_row = len(pieces) >= _START_OF_A_ROW and has_anchor and bool(self._reach(pieces)[-1])
        if is_row or len(pieces) >= len(self.header) or not (rows and self._is_text[-1]):
            raise InputError(
                f"{self.path}, line {number}: its {len(pieces)} fields do not fit the "
                f"{len(self.header)} columns: the line is cut off, or is not sacct's. Remove it"
            )
        self.continued_lines += 1

    def _breaks_off(self, pieces: list[str]) -> bool:
        """Tells whether the pieces are the start of a row that stops within some free text."""
        return any(self._is_text[column] for column in self._reach(pieces)[-1])

    def _aligned(self, pieces: list[str], is_free: Sequence[bool] = ()) -> list[str | None] | None:
        """Assigns the pieces to columns, or returns None if they cannot make a whole row."""
        is_free = is_free or self._is_free
        if len(pieces) < len(self.header):
            return None
        reach, columns = self._reach(pieces, is_free), {len(self.header) - 1}
        readings: list[list[str]] = [[] for _ in self.header]
        in_doubt: set[int] = set()
        for piece, possible in zip(reversed(pieces), reversed(reach), strict=True):
            if not (columns := columns & possible):
                return None
            for column in columns:
                readings[column].append(piece)
            if len(columns) > 1:
                in_doubt |= columns
            columns = {c - 1 for c in columns} | {c for c in columns if is_free[c]}
        row: list[str | None] = [self.delimiter.join(reversed(cells)) for cells in readings]
        for column in in_doubt:
            cells = readings[column]
            # If the neighbours' outermost pieces are empty, the neighbours are taken to be empty,
            # since text seldom begins or ends with a delimiter.
            outer = [readings[column + s][end] for s, end in _SIDES if column + s in in_doubt]
            if self.header[column] == "constraints" and not any(outer):
                row[column] = self.delimiter.join(filter(None, reversed(cells)))
            else:
                row[column] = cells[0] if len(set(cells)) == 1 else None
        return row

    def _reach(self, pieces: list[str], is_free: Sequence[bool] = ()) -> list[set[int]]:
        """Returns, for each piece, the columns that it can be in, given the pieces before it."""
        is_free = is_free or self._is_free
        reach, columns = [], {0}
        for piece in pieces:
            columns = {c for c in columns if c < len(self.header) and self._fits(piece, c)}
            reach.append(columns)
            columns = {c + 1 for c in columns} | {c for c in columns if is_free[c]}
        return reach

    def _fits(self, piece: str, column: int) -> bool:
        form = self._forms[column]
        return bool(form.fullmatch(piece.strip())) if form else True


class _StepDetector:
    """Tells the rows of job steps from those of jobs.

    A step's id has a point, but a spreadsheet takes ids for numbers. It may save job `101` as
    `101.0`, or step `101.0` as `101`. The detector relies on sacct listing a job before its steps,
    so it must be given every row in order.
    """

    def __init__(self, places: Mapping[str, int]) -> None:
        self._id = next(places[name] for name in IDS if name in places)
        self._only_of_jobs = [places[name] for name in _ONLY_OF_JOBS if name in places]
        self._submit, self._start = places["submit"], places.get("start")
        self._spellings: dict[str, str] = {}  # This holds each job's id as its own row wrote it.
        self._has_labels = False

    def is_step(self, row: Sequence[str | None]) -> bool:
        text = (row[self._id] or "").strip()
        job, point, step = text.partition(".")
        if point and not (job.isdecimal() and set(step) == {"0"}):
            return True
        has_labels = any((row[place] or "").strip() for place in self._only_of_jobs)
        self._has_labels |= has_labels
        known = self._spellings.get(job)
        if point and known == job:
            return True
        if self._has_labels:
            is_step = not has_labels and bool(point or known)
        else:  # A step is submitted at the moment when it starts.
            is_prompt = self._start is not None and row[self._start] == row[self._submit]
            is_step = bool(point and known and is_prompt)
        if not is_step:
            self._spellings[job] = text
        return is_step
