"""sacct's default output, whose columns have fixed widths. A value that is too long ends in `+`."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from peergrid.scenarios.errors import InputError
from .columns import COMMAND, NAMES, USED, key
from .layout import TextLayout

_RULE = re.compile(r"[- ]+")
_NO_LOSS = ("state", *NAMES)  # their first letters are enough


def padded_rows(
    path: Path, lines: Iterable[tuple[int, str]], layout: TextLayout
) -> Iterator[tuple[int, list[str | None]]]:
    header = layout.header
    needed = [n for n, name in enumerate(header) if name in USED and name not in _NO_LOSS]
    identity = header.index("jobid" if "jobid" in header else "jobidraw")
    spans: list[tuple[int, int]] = []
    for number, line in lines:
        if number <= layout.above or not (words := line.split()):
            continue
        if _RULE.fullmatch(line):
            spans = [dashes.span() for dashes in re.finditer("-+", line)]
            continue
        if key(words[0]) == header[0] and list(map(key, words)) == header:  # of a joined file
            continue
        if len(spans) != len(header) or not (row := _cells(line, spans)):
            raise InputError(
                f"{path}, line {number}: it does not line up with the dashes under the headings. "
                f"Use --parsable2: {COMMAND}"
            )
        for column in needed if "." not in row[identity] else ():
            if header[column].startswith("timelimit") and row[column].startswith("Partition"):
                row[column] = ""
            elif row[column].endswith("+"):
                raise InputError(
                    f"{path}, line {number}: {header[column]} is cut off, as {row[column]!r}. "
                    f"sacct cuts its columns short without --parsable2: {COMMAND}"
                )
        yield number, list(row)


def _cells(line: str, spans: list[tuple[int, int]]) -> list[str] | None:
    """sacct counts widths in bytes, and an editor in letters."""
    for encoding in ("utf-8", "ascii"):
        data = line.encode(encoding, "replace").rstrip()
        if len(data) <= spans[-1][1] and not any(data[end : end + 1].strip() for _, end in spans):
            return [data[start:end].decode(errors="replace").strip() for start, end in spans]
    return None
