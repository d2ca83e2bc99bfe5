"""The lines of Slurm's configuration files: comments dropped, joined, and with their includes."""

import re
from collections.abc import Iterator
from glob import escape, glob
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import check_lines, numbered_lines
from .inventory import Lines

MAX_DEPTH = 20
MAX_INCLUDES = 10_000
INCLUDE = re.compile(r"(?i)include\s+(?!=)(.+)")


def lines_of(path: Path) -> Lines:
    check_lines(path)
    lines = [(f"{path}, line {n}", line.replace("\ufeff", "")) for n, line in numbered_lines(path)]
    if any("\0" in line for _, line in lines):
        raise InputError(f"{path}: not UTF-8 text: unpack it, or save it as UTF-8")
    return lines


class Includer:
    def __init__(self, main: Path, notices: list[str]) -> None:
        self.main, self.notices = main, notices
        self.cluster = ""
        self.includes = 0

    def statements(self, path: Path, within: tuple[Path, ...] = ()) -> Iterator[tuple[str, str]]:
        within += (path.resolve(),)
        for place, line in _joined(lines_of(path)):
            if named := re.match(r'(?i)clustername\s*=\s*"?([^\s"]+)', line):
                self.cluster = named[1]
            if not (include := INCLUDE.fullmatch(line)):
                yield place, line
                continue
            for file in self._files(include[1].strip('"').replace("%c", self.cluster), path, place):
                self.includes += 1
                if file.resolve() in within:
                    raise InputError(f"{place}: {file.name} comes to include itself")
                if len(within) > MAX_DEPTH or self.includes > MAX_INCLUDES:
                    raise InputError(
                        f"{place}: over the limit of {MAX_INCLUDES:,} includes, {MAX_DEPTH} deep"
                    )
                yield from self.statements(file, within)

    def _files(self, name: str, including: Path, place: str) -> list[Path]:
        """A copy of a cluster's files is seldom where the cluster keeps them."""
        written = Path(name)
        choices = [written]
        if written.is_absolute():
            # A bare *.conf would take in every other file of Slurm's.
            last = len(written.parts) - written.name.startswith("*")
            choices += [Path(*written.parts[first:]) for first in range(max(last - 20, 1), last)]
        for choice in choices:
            for folder in (self.main.parent, including.parent):
                pattern = "*".join(map(escape, str(choice).split("*")))
                found = (folder / name for name in glob(pattern, root_dir=folder))  # noqa: PTH207
                if files := sorted(file for file in found if file.is_file()):
                    return files
        if "*" not in name:
            raise InputError(f"{place}: cannot find {name[:200]}: copy it beside {self.main.name}")
        self.notices.append(f"{place}: no file matches Include {name}")
        return []


def _joined(lines: Lines) -> Iterator[tuple[str, str]]:
    first, pieces = "", list[str]()
    for place, line in [*lines, ("", "")]:
        text = re.split(r"(?<!\\)#", line)[0].replace("\\#", "#").rstrip()
        first = first if pieces else place
        pieces.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if statement := "".join(pieces).strip():
                yield first, statement
            pieces = []
