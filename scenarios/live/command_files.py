"""Finds the files on this machine that a command names: its script, and its arguments.

A job may run on another machine, so these files must travel with it.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from peergrid.scenarios.errors import InputError

MAX_SCRIPT_BYTES = 4 * 2**20  # Slurm takes this much by default.
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh"}
_WITH_A_VALUE = re.compile(r"-{0,2}[\w.-]+=")


class Program(NamedTuple):
    """The file that a command runs."""

    path: Path
    # This is the index of the file's name among the command's words. It is 0 unless a shell is
    # named first, as in `bash job.sh`.
    place: int
    script: bytes  # This is empty if the program is compiled.

    @property
    def interpreter(self) -> list[str]:
        """The words to put before a script that cannot be run by itself."""
        if self.place or not self.script or os.access(self.path, os.X_OK):
            return []
        return os.fsdecode(self.script.partition(b"\n")[0][2:]).strip().split(None, 1)


def program_of(words: list[str], inputs: Iterable[Path], folder: Path) -> Program | None:
    """Returns the file on this machine that a command runs, or None if there is no such file.

    The result is also None if the job will find its program on its PATH, or if an input from
    another folder will have the program's name.

    A shell looks for its script in `folder`, where the job is to run.
    """
    place = _script_of_a_shell(words)
    word = words[place]
    path = (folder if place else Path()) / word
    if not (_is_readable(path) and path.is_file()):
        return None
    is_input = any(Path(word).is_relative_to(name_of(one)) for one in inputs)
    if not place and "/" not in word and not is_input and shutil.which(word):
        return None
    if is_input and not any(path.resolve().is_relative_to(one.resolve()) for one in inputs):
        return None
    return Program(path, place, _script_in(path, is_for_a_shell=bool(place)))


def files_named(words: list[str], notices: list[str]) -> tuple[list[str], list[Path]]:
    """Finds the files and folders that arguments name by relative paths, as in `x` or `--from=x`.

    Returns the arguments and those paths. A path that is not below the working directory keeps only
    its last part in the job's folder, so its argument is changed to match.
    """
    changed, paths = list(words), list[Path]()
    for place, word in enumerate(words):
        found = _WITH_A_VALUE.match(word)
        start = found[0] if found and not _is_local(word) else ""
        text = word.removeprefix(start)
        if not _is_local(text):
            continue
        path = Path(text)
        if Path.cwd().is_relative_to(path.resolve()):
            notices.append(f"{text} is not sent along: give --chdir . to run here, or --input")
            continue
        paths.append(path)
        if not is_inside(path):
            changed[place] = f"{start}./{name_of(path)}"
    return changed, paths


def is_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def name_of(path: Path) -> Path:
    """Returns a path's name in the job's folder.

    A path below the working directory keeps its folders, and any other keeps only its last part.
    """
    return path if is_inside(path) else Path(Path(os.path.normpath(path.absolute())).name)


def _script_of_a_shell(words: list[str]) -> int:
    """Returns the index of the script in a command such as `bash -e job.sh`, or else 0."""
    if Path(words[0]).name not in _SHELLS:
        return 0
    for place, word in enumerate(words[1:], 1):
        if re.fullmatch(r"-[a-zA-Z]*[cs][a-zA-Z]*", word):
            break
        is_value = re.fullmatch(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file", words[place - 1])
        if not (word.startswith(("-", "+")) or is_value):
            return place
    return 0


def _is_readable(path: Path) -> bool:
    return "\0" not in str(path) and os.access(path, os.R_OK)


def _is_local(text: str) -> bool:
    path = Path(text)
    is_there = bool(text) and not path.is_absolute() and _is_readable(path)
    return is_there and (path.is_file() or path.is_dir())


def _script_in(path: Path, is_for_a_shell: bool) -> bytes:
    """Returns a script's text, or no bytes for a compiled program.

    Raises InputError if the file could not be run as a job.
    """
    with path.open("rb") as file:
        content = file.read(MAX_SCRIPT_BYTES + 1)
    first_line = content.partition(b"\n")[0]
    is_script = is_for_a_shell or first_line.removeprefix(b"\xef\xbb\xbf").startswith(b"#!")
    if not is_script:
        if b"\0" in content and os.access(path, os.X_OK):
            return b""
        raise InputError(f"{path} cannot be run: begin it with a line such as #!/bin/sh")
    if first_line.startswith(b"\xef\xbb\xbf") or first_line.endswith(b"\r"):
        raise InputError(f"{path} was saved for Windows: run dos2unix {shlex.quote(str(path))}")
    if b"\0" in content:  # Some programs, such as installers, only begin as a script.
        return b""
    if len(content) > MAX_SCRIPT_BYTES:
        raise InputError(f"{path} is over {MAX_SCRIPT_BYTES >> 20} MiB: keep its data in a file")
    return content
