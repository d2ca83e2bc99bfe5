"""Recognizes the tables that sacctmgr and sshare print, and reads them into sheets.

A table is known by its headings, whatever its `format=` list. It may be delimited, as under -P and
-p, or aligned above a line of dashes. Slurm cuts a long value short in an aligned table, and ends
it with `+`. That is an error only in a column that is used.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.tables import (
    HEADER_WITHIN,
    RULE,
    Dialect,
    Sheet,
    read_body,
    split_aligned,
    split_rows,
)
from .inventory import Lines, Stanza, Value

QOS, ASSOCIATIONS, EVENTS, RESERVATIONS, SHARES = "qos", "assoc", "event", "reservation", "sshare"
_DELIMITERS = "|\t;,"
# Some columns have several names, in Slurm's headings and in `format=`. This maps each such name to
# the one that is used here. All are in lower case, without spaces.
_SYNONYMS = {
    "acct": "account",
    "parname": "parentname",
    "parid": "parentid",
    "defqos": "defaultqos",
    "fairshare": "share",
    "shares": "share",
    "timestart": "start",
    "timeend": "end",
    "nodenames": "nodename",
    "nodes": "nodename",
    "maxwalldurationperjob": "maxwall",
    "maxtresperjob": "maxtres",
    "maxtresperuser": "maxtrespu",
    "maxjobsperuser": "maxjobspu",
    "maxtresperaccount": "maxtrespa",
    "maxjobsperaccount": "maxjobspa",
}
_OF_SSHARE = {"rawshares", "rawusage", "normshares", "effectvusage"}
_OF_LIMITS = re.compile(
    r"priority|usagefactor|flags|preempt.*|share|parent.*|(default)?qos|(grp|max|min)[a-z]{3,}"
)
_FREE_TEXTS = ("reason", "comment", "descr")
_TOTALS = "(grand |sub)?totals?:?"


@dataclass(frozen=True)
class SlurmTable:
    """One table. The sheet's headings are in lower case, and `headings` has them as written."""

    kind: str
    sheet: Sheet
    headings: dict[str, str]
    # Under `tree`, and always in sshare, an account is indented by its depth.
    depths: list[int]

    def check_whole(self, names: Collection[str]) -> None:
        """Refuses the table if a value in one of these columns was cut short."""
        for name in filter(self.sheet.header.__contains__, names):
            texts = self.sheet.text(name)
            if len(cut := texts.str.ends_with("+").arg_true()):
                program = "sshare" if self.kind == SHARES else "sacctmgr"
                cause = f"{texts[cut[0]]!r} is cut short, as {program} does without -P: add -P"
                raise self.sheet.error(cut[0], self.headings[name], cause)

    def rows(self) -> Iterator[Stanza]:
        columns = {name: self.sheet.column(n).to_list() for n, name in enumerate(self.sheet.header)}
        for row, line in enumerate(self.sheet.places):
            place = f"{self.sheet.path}, line {line}"
            cells = ((name, column[row]) for name, column in columns.items())
            yield Stanza({k: Value(self.headings[k], text, place) for k, text in cells if text})


@dataclass(frozen=True)
class _Header:
    kind: str
    above: int  # This many lines come before the header.
    cells: list[str]
    delimiter: str | None  # It is None in an aligned table.


def is_table(lines: Lines) -> bool:
    return _find_header(_texts(lines[: HEADER_WITHIN + 1])) is not None


def read_table(path: Path, placed: Lines) -> SlurmTable:
    lines = _texts(placed)
    header = _find_header(lines[: HEADER_WITHIN + 1])
    assert header
    keys, delimiter = list(map(_key, header.cells)), header.delimiter
    lines[: header.above] = [""] * header.above
    lines = ["" if line.startswith(("CLUSTER: ", "#", "```")) else line for line in lines]
    if delimiter:
        if delimiter == "|" and '"' not in lines[header.above]:
            lines = _with_plain_text(lines, keys)
        rows = split_rows("\n".join(lines), delimiter)
    else:
        rows = split_aligned(path, lines, header.above)
    rows = rows.filter(pl.col("line") > header.above + 1)
    body = read_body(path, rows, header.cells, Dialect(delimiter or "|", _TOTALS))
    if delimiter == "|" and len(short := (body.widths < len(list(filter(None, keys)))).arg_true()):
        raise InputError(
            f"{path}, line {body.sheet.places[short[0]]}: has {body.widths[short[0]]} cells under "
            f"{len(keys)} headings, so it is cut off or is not Slurm's: remove it"
        )
    used = {key: place for place, key in reversed(list(enumerate(keys))) if key}
    places = list(used.values())
    sheet = Sheet(path, list(used), lambda n: body.sheet.column(places[n]), body.sheet.places)
    depths = _depths([lines[n - 1] for n in sheet.places], used.get("account"), delimiter, lines)
    headings = {key: header.cells[place] for key, place in used.items()}
    return SlurmTable(header.kind, sheet, headings, depths)


def _texts(lines: Lines) -> list[str]:
    """Normalizes accents, so that names match those in a log, and replaces non-breaking spaces.

    Such spaces come from text that was copied out of a web page or an email.
    """
    return [unicodedata.normalize("NFC", line).replace("\xa0", " ") for _, line in lines]


def _key(heading: str) -> str:
    key = re.sub(r"[\s_-]+", "", heading).lower()
    return _SYNONYMS.get(key, key)


def _kind(cells: list[str]) -> str | None:
    keys = set(map(_key, cells))
    if keys & {"jobid", "jobidraw"} or not all(re.fullmatch(r"[a-z]*", key) for key in keys):
        return None
    if keys & _OF_SSHARE:
        return SHARES
    if "name" in keys and keys & {"start", "end", "unusedwall"}:
        return RESERVATIONS
    if "start" in keys and keys & {"nodename", "clusternodes"}:
        return EVENTS
    has_limits = any(map(_OF_LIMITS.fullmatch, keys))
    if "name" in keys and has_limits:
        return QOS
    is_association = "account" in keys and (has_limits or "user" in keys)
    return ASSOCIATIONS if is_association or ("user" in keys and has_limits) else None


def _find_header(lines: list[str]) -> _Header | None:
    for above, (line, below) in enumerate(zip(lines, [*lines[1:], ""], strict=False)):
        if "=" in line or line.lstrip().startswith("#"):
            continue
        for delimiter in filter(line.__contains__, _DELIMITERS):
            cells = [cell.strip().strip('"').strip() for cell in line.split(delimiter)]
            if kind := _kind(cells):
                return _Header(kind, above, cells, delimiter)
        if RULE.fullmatch(below):
            cells = re.sub(r"(?i)\b(par|def|raw|norm|effectv|cluster) (?=\w)", r"\1_", line).split()
            # That joined headings of two words, such as `Cluster Nodes`. It may also have joined
            # `Cluster` to the next column's heading, so those are split again.
            cells = [part for cell in cells for part in re.split("(?<=Cluster)_(?!Nodes)", cell)]
            if len(cells) == len(below.split()) and (kind := _kind(cells)):
                return _Header(kind, above, cells, None)
    return None


def _with_plain_text(lines: list[str], keys: list[str]) -> list[str]:
    """Takes quotes, delimiters and line breaks out of free text, since Slurm escapes none of them.

    A line that only continues a row becomes empty, so that the others keep their numbers.
    """
    lines = [line.replace('"', "'") for line in lines]
    if (free := next((keys.index(name) for name in _FREE_TEXTS if name in keys), None)) is None:
        return lines
    row = 0
    for number, line in enumerate(lines):
        bars = lines[row].count("|")
        is_broken_off = free <= bars < len(keys) - 1 and line.count("|") < len(keys) - 1
        if row < number and (is_broken_off or (bars >= free == len(keys) - 1 and "|" not in line)):
            lines[row], lines[number] = f"{lines[row]} {line}", ""
        elif line:
            row = number
    rows = [line.split("|") for line in lines]
    for cells in rows:
        if (extra := len(cells) - len(keys)) > 0:
            cells[free : free + extra + 1] = [" ".join(cells[free : free + extra + 1])]
    return list(map("|".join, rows))


def _depths(
    rows: list[str], column: int | None, delimiter: str | None, lines: list[str]
) -> list[int]:
    """Returns how far each row's account is indented."""
    if column is None:
        return [0] * len(rows)
    if delimiter:
        cells = ["".join(row.split(delimiter)[column : column + 1]).lstrip('"') for row in rows]
    else:
        rule = next(filter(RULE.fullmatch, lines))
        start, end = list(re.finditer("-+", rule))[column].span()
        cells = [row[start:end].ljust(end - start) for row in rows]
        if not any(cell.endswith(" ") for cell in cells):  # The names are aligned to the right.
            return [0] * len(rows)
    return [len(cell) - len(cell.lstrip(" ")) for cell in cells]
