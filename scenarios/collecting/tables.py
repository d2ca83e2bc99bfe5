"""The tables that sacct, sacctmgr and sshare print, and the queries that ask for them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Self

from peergrid.scenarios.readers.workloads.sacct.columns import key
from .login_node import Answer

SEPARATOR = "\x1f"
_UNKNOWN_FIELD = re.compile(r"""(?:Invalid field requested: "|Unknown field ')(\w+)""")


@dataclass(frozen=True)
class Table:
    """A table's header and rows.

    A table may have millions of rows. To save memory, each row is kept as one string, with
    SEPARATOR between its cells.
    """

    header: list[str]
    lines: list[str]

    @classmethod
    def parse(cls, output: str, delimiter: str = "|") -> Self:
        """Reads a command's output. Only the last column may hold delimiters and line breaks.

        Raises ValueError if the output is no table.
        """
        header, lines = list[str](), list[str]()
        for line in output.replace(SEPARATOR, " ").split("\n"):
            if not header:  # A wrapper around the command may print something first.
                if re.fullmatch(rf"[\w ]+({re.escape(delimiter)}[\w ]+)+", line):
                    header = line.split(delimiter)
            elif line.count(delimiter) >= len(header) - 1:
                lines.append(line.replace(delimiter, SEPARATOR, len(header) - 1))
            elif lines and key(header[-1]) in ("reason", "constraints"):
                lines[-1] += f" {line}"
            elif line:
                raise ValueError("its rows do not fit its header")
        if not header:
            raise ValueError("it printed no table")
        return cls(header, lines)

    def rows(self) -> Iterator[list[str]]:
        return (line.split(SEPARATOR) for line in self.lines)

    def values(self, heading: str) -> set[str]:
        """Returns the values in a column, apart from the empty one."""
        places = [place for place, own in enumerate(self.header) if key(own) == key(heading)]
        return {row[place] for row in self.rows() for place in places} - {""}

    def printed(self) -> Iterator[str]:
        """Yields the lines as --parsable2 prints them."""
        yield "|".join(self.header) + "\n"
        yield from (line.replace(SEPARATOR, "|") + "\n" for line in self.lines)


@dataclass(frozen=True)
class Query:
    """A command that prints a table. Its last word is the option that takes the fields."""

    words: Sequence[str]
    fields: Sequence[str]

    @property
    def command(self) -> list[str]:
        return [*self.words[:-1], self.words[-1] + ",".join(self.fields)]

    def without_unknown(self, answer: Answer) -> Self | None:
        """Returns the query without the fields that this Slurm says it lacks, if it names any."""
        unknown = set(map(str.lower, _UNKNOWN_FIELD.findall(answer.errors)))
        known = [field for field in self.fields if field.lower() not in unknown]
        return replace(self, fields=known) if 0 < len(known) < len(self.fields) else None


def moment(seconds: int) -> str:
    """Writes a time as Slurm's commands take it, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")
