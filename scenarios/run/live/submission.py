"""A submission, checked and packed before any site sees it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from peergrid.peers.engines.live.file_transfer import Invocation, PackedFile, gather
from peergrid.scenarios.errors import InputError

PathLike = str | os.PathLike[str]
MAX_COMMAND_BYTES = 100_000


def invocation_of(
    command: Sequence[PathLike],
    env: Mapping[str, str],
    inputs: Iterable[PathLike],
    outputs: Iterable[PathLike],
) -> Invocation:
    for what, given in (("command", command), ("inputs", inputs), ("outputs", outputs)):
        if isinstance(given, str | bytes | os.PathLike):
            raise InputError(f"{what}: give a list, since no shell is there to split it")
    words = [os.fsencode(word) for word in command]
    if not words or not words[0]:
        raise InputError("name the command to run, after --")
    environment = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
    everything = [*words, *environment, *environment.values()]
    if any(b"\0" in word for word in everything) or any(b"=" in n or not n for n in environment):
        raise InputError("no word may hold a NUL, and no variable's name be empty or hold a =")
    if sum(map(len, everything)) > MAX_COMMAND_BYTES:
        raise InputError(f"the command is over {MAX_COMMAND_BYTES:,} bytes: send a script instead")
    return Invocation(
        words, environment, _inputs(inputs), [_output(Path(name)) for name in outputs]
    )


def amount(option: str, value: object, parse: Callable[[object], float], most: float) -> float:
    try:
        parsed = parse(value)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not 0 <= parsed <= most:
        raise InputError(f"{option} {value}: must be between 0 and {most:g}")
    return parsed


def _is_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _inputs(paths: Iterable[PathLike]) -> list[PackedFile]:
    """A path below the working directory keeps its folders, and any other only its name."""
    sources: dict[Path, Path] = {}
    for path in map(Path, paths):
        name = path if _is_inside(path) else Path(Path(os.path.normpath(path.absolute())).name)
        if sources.setdefault(name, path) != path:
            raise InputError(f"--input: {sources[name]} and {path} would both be named {name}")
    try:
        return gather((path, name) for name, path in sources.items())
    except OSError as error:
        raise InputError(f"--input {error.filename}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"--input: {error}") from None


def _output(path: Path) -> bytes:
    if not _is_inside(path) or "\0" in str(path):
        raise InputError(f"--output {path}: name a file within the job's own folder")
    return os.fsencode(path)
