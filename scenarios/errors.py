"""The two errors with which a command fails, and helpers that word their messages.

A message often quotes the user's own text. So it is kept to a readable length, and it holds no
characters that could control a terminal.
"""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_NAMES_SHOWN = 12
_LONGEST_LINE = 1200  # This is in characters.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class InputError(ValueError):
    """A scenario, workload or option is wrong. The message says where, why, and what to do."""

    def __init__(self, message: object = "") -> None:
        # A message shows a command on an indented line, so a line break before such a line is kept.
        # Any other line break came from the user's text, and is replaced.
        lines = re.sub(r"\n(?!  )", "?", printable(str(message))).split("\n")
        super().__init__("\n".join(map(_shortened, lines)))


class RunError(RuntimeError):
    """A run could not finish, or broke a guarantee."""


@contextmanager
def later_step(step: str, folder: Path, *repeat: str) -> Iterator[None]:
    """Guards a step, such as "the report", that works from results already saved in `folder`.

    Any failure becomes a RunError of one line. Its message ends with the command that repeats the
    step. `repeat` holds that command's arguments. The default is `peergrid report FOLDER`.
    """
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in polars is not an Exception.
        command = shlex.join(["peergrid", *(repeat or ("report", str(folder)))])
        raise RunError(
            f"the results are saved in {folder}, but {step} failed ({cause_of(error)}). "
            f"To repeat that step: {command}"
        ) from error


def cause_of(error: BaseException) -> str:
    """Describes any exception in one line."""
    if isinstance(error, MemoryError):
        return "out of memory"
    text = _shortened(str(error).partition("\n")[0])
    return text if isinstance(error, InputError | RunError) else f"{type(error).__name__}: {text}"


def printable(text: str) -> str:
    """Replaces the characters that move the cursor or change the direction of the text."""
    return _UNSAFE.sub("?", text)


def _shortened(line: str) -> str:
    half = _LONGEST_LINE // 2 - 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]}...{line[-half:]}"


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """Words the message for a wrong name. It suggests the nearest known name, or lists them."""
    names = list(known)
    by_lower = {known_name.lower(): known_name for known_name in names}
    if nearest := get_close_matches(str(name).lower(), by_lower, n=1):
        return f"unknown {what} {name!r}: did you mean {by_lower[nearest[0]]!r}?"
    if not names:
        return f"unknown {what} {name!r}: there are none"
    return f"unknown {what} {name!r}: choose from {some(names)}"


def some(names: Iterable[str]) -> str:
    """Joins the first few names with commas, and says how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - _NAMES_SHOWN:,} more" if len(listed) > _NAMES_SHOWN else ""
    return ", ".join(listed[:_NAMES_SHOWN]) + more
