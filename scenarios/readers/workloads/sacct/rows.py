"""Splits sacct's output into rows. It escapes nothing, so a `|` or a line break may be a user's.

Those can stand only in columns of free text. The forms of the other columns then tell which
pieces belong where.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from peergrid.scenarios.errors import InputError

_FREE_TEXT = {
    *("jobname", "comment", "admincomment", "systemcomment", "constraints", "submitline"),
    *("workdir", "wckey", "extra", "container", "licenses", "stdin", "stdout", "stderr"),
}
_NAMES = {"account", "reservation", "qos"}  # which seldom hold a delimiter
_LISTS = {"nodelist", "partition", "reqgres", "allocgres", "flags"}  # with commas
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
_SIDES = ((-1, -1), (1, 0))  # a neighbouring column, and its piece that is furthest away
_START_OF_A_ROW = 3  # fields in the right forms; fewer may be chance


class Splitter:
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
        """A cell is None if more than one piece of its row could be it."""
        begun: list[str] = []  # a row that a line break has interrupted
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
        """Text that is no row can only go on from the last column of the row before."""
        has_anchor = any(self._forms[: len(pieces)])
        is_row = len(pieces) >= _START_OF_A_ROW and has_anchor and bool(self._reach(pieces)[-1])
        if is_row or len(pieces) >= len(self.header) or not (rows and self._is_text[-1]):
            raise InputError(
                f"{self.path}, line {number}: its {len(pieces)} fields do not fit the "
                f"{len(self.header)} columns: the line is cut off, or is not sacct's. Remove it"
            )
        self.continued_lines += 1

    def _breaks_off(self, pieces: list[str]) -> bool:
        """Whether the pieces are the start of a row, up to the middle of some free text."""
        return any(self._is_text[column] for column in self._reach(pieces)[-1])

    def _aligned(self, pieces: list[str], is_free: Sequence[bool] = ()) -> list[str | None] | None:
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
            # Text seldom begins or ends with a delimiter, so such neighbours are empty.
            outer = [readings[column + s][end] for s, end in _SIDES if column + s in in_doubt]
            if self.header[column] == "constraints" and not any(outer):
                row[column] = self.delimiter.join(filter(None, reversed(cells)))
            else:
                row[column] = cells[0] if len(set(cells)) == 1 else None
        return row

    def _reach(self, pieces: list[str], is_free: Sequence[bool] = ()) -> list[set[int]]:
        """For each piece, the columns that it can be in, given those before it."""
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
