"""A submission, checked and packed before any site sees it."""

import getpass
import math
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from socket import gethostname
from typing import Any, NoReturn
from zlib import crc32

from peergrid.peers.live.files.archive import pack, walk
from peergrid.peers.live.files.blobs import Write
from peergrid.peers.live.files.file_transfer import Blob, Invocation, LogFiles
from peergrid.policies.job import Job, Terms
from peergrid.policies.resources import Request
from peergrid.policies.timebase import from_seconds
from peergrid.scenarios import units
from peergrid.scenarios.errors import InputError
from .sbatch_lines import read_sbatch_lines, slurm_variables_in

PathLike = str | os.PathLike[str]
MAX_COMMAND_BYTES = 100_000
MAX_SCRIPT_BYTES = 100_000  # in which its options are looked for
MAX_TASKS = 100_000
YEAR = 365 * 86400


@dataclass
class SubmitOptions:
    """Those of `submit`, with their defaults."""

    cpus: int = 1
    gpus: int = 0
    nodes: int = 0
    tasks: int = 0  # only a script states these
    memory: str | float = 0
    time: str | float = "1h"
    grace: str | float = "5s"
    rerun: bool = True
    retries: int = 0
    retry_delay: str | float = 0
    hold: bool = False
    begin: float | None = None  # in seconds since 1970. Only a script states it.
    name: str = ""
    array: str | Iterable[int] | None = None
    chdir: PathLike | None = None
    inputs: Iterable[PathLike] = ()
    outputs: Iterable[PathLike] = ()
    stdout: PathLike | None = None
    stderr: PathLike | None = None
    append: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    requires: Mapping[str, str] = field(default_factory=dict)
    queue: str = ""
    priority: float = 0.0
    vo: str = ""


SUBMIT_OPTIONS = {option.name for option in fields(SubmitOptions)}


def prepare(
    command: Sequence[PathLike], given: Mapping[str, Any], notices: list[str], upload: Write
) -> tuple[Job, Invocation, list[int] | None]:
    """With the numbers of an array's tasks. What is given wins over a script's own lines."""
    for what, value in {**given, "command": command}.items():
        if what in ("command", "inputs", "outputs") and isinstance(
            value, str | bytes | os.PathLike
        ):
            raise InputError(f"{what}: give a list, since no shell is there to split it")
    if not (words := [os.fsdecode(word) for word in command]) or not words[0]:
        raise InputError("name the command to run, after --")
    given = {**given, "inputs": list(given.get("inputs", ()))}
    program = _local_program(words[0], given["inputs"])
    text = _script_in(program) if program else ""
    if (lines := read_sbatch_lines(text, words[0], notices)) is not None:
        given = ({} if given["inputs"] else {"chdir": "."}) | lines | given
    variables = [] if lines is None else slurm_variables_in(text, words[0], notices)
    options = SubmitOptions(**given)
    if program and options.chdir is None and not program.is_absolute():
        options.inputs = [*options.inputs, program]
        words[0] = f"./{_name_of(program)}"
    elif program:
        words[0] = str(program.absolute())
    if program and text and not os.access(program, os.X_OK):
        words[:0] = text.partition("\n")[0].removeprefix("#!").strip().split(None, 1)
    job, invocation = _job(options), _invocation(words, options)
    invocation.slurm_variables = [name for name in variables if name not in options.env]
    invocation.log_files, tasks = _log_files(options), _tasks(options.array)
    invocation.inputs = _inputs(options.inputs, upload)  # last, since it may take long
    return job, invocation, tasks


def amount(option: str, value: object, parse: Callable[[object], float], most: float) -> float:
    try:
        parsed = parse(value)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not 0 <= parsed <= most:
        raise InputError(f"{option} {value}: must be between 0 and {most:g}")
    return parsed


def _local_program(word: str, inputs: list[PathLike]) -> Path | None:
    """The file here that the command means, unless an input or the job's PATH is to give it."""
    path = Path(word)
    if "\0" in word or not (os.access(word, os.R_OK) and path.is_file()):
        return None
    is_input = any(path.is_relative_to(_name_of(Path(one))) for one in inputs)
    return None if is_input or ("/" not in word and shutil.which(word)) else path


def _script_in(path: Path) -> str:
    """Nothing, if it is not a script."""
    with path.open("rb") as file:
        start = file.read(MAX_SCRIPT_BYTES)
    first_line = start.partition(b"\n")[0]
    if first_line.startswith(b"\xef\xbb\xbf#!") or re.fullmatch(b"#!.*\r", first_line):
        raise InputError(f"{path} was saved for Windows: run dos2unix {shlex.quote(str(path))}")
    if not (start.startswith(b"#!") or (b"\0" in start and os.access(path, os.X_OK))):
        raise InputError(f"{path} cannot be run: begin it with a line such as #!/bin/sh")
    return os.fsdecode(start) if start.startswith(b"#!") else ""


def _job(options: SubmitOptions) -> Job:
    limit = from_seconds(amount("--time", options.time, units.duration, 10 * YEAR))
    grace = from_seconds(amount("--grace", options.grace, units.duration, YEAR))
    for what in ("cpus", "gpus", "nodes", "retries"):
        if not (isinstance(count := getattr(options, what), int) and 0 <= count < 10**9):
            raise InputError(f"--{what} {count}: write a whole number, and none below 0")
    if not (options.cpus and limit and math.isfinite(options.priority)):
        raise InputError("--cpus and --time must be above 0, and --priority a number")
    if options.retry_delay and not options.retries:
        raise InputError("--retry-delay is the time between retries: give --retries too")
    if options.retries and not options.rerun:
        raise InputError("--retries starts a job again, which --no-rerun forbids")
    name = options.name.encode(errors="surrogateescape").decode(errors="replace")  # in any locale
    if not name.isprintable():
        raise InputError(f"--name {options.name!r}: use visible characters")
    user, requires = getpass.getuser(), tuple(sorted(options.requires.items()))
    terms = Terms(
        *(user, options.queue, options.priority, options.rerun),
        account=options.vo,
        max_replans=None if options.rerun else 0,
        overrun=grace,
        name=name,
        retries=options.retries,
        retry_delay=from_seconds(
            amount("--retry-delay", options.retry_delay, units.duration, YEAR)
        ),
        is_held=bool(options.hold),
        not_before=from_seconds(options.begin or 0),  # which `submit` puts on the grid's clock
        array_limit=_array_limit(options.array),
    )
    memory = round(amount("--memory", options.memory, _memory, 1e18))
    tasks = options.tasks if options.tasks and options.cpus % options.tasks == 0 else 0
    nodes = options.nodes if max(options.nodes, tasks) > 1 else 0
    request = Request(options.cpus, memory, 0, requires, options.gpus, nodes=nodes, tasks=tasks)
    return Job(0, 0, 0, request, limit + grace, user=crc32(user.encode()) + 1, terms=terms)


def _memory(value: object) -> float:
    """As batch systems have it, 4G is 4GiB."""
    is_bare = isinstance(value, str) and re.fullmatch(r"(?i)[\d.]+\s*[kmgt]", value.strip())
    return units.size(f"{str(value).strip()}iB" if is_bare else value)


def _invocation(command: list[str], options: SubmitOptions) -> Invocation:
    words = list(map(os.fsencode, command))
    environment = {os.fsencode(name): os.fsencode(value) for name, value in options.env.items()}
    everything = [*words, *environment, *environment.values()]
    if any(b"\0" in word for word in everything) or any(b"=" in n or not n for n in environment):
        raise InputError("no word may hold a NUL, and no variable's name be empty or hold a =")
    if sum(map(len, everything)) > MAX_COMMAND_BYTES:
        raise InputError(f"the command is over {MAX_COMMAND_BYTES:,} bytes: send a script instead")
    outputs = [_output(Path(name)) for name in options.outputs]
    if options.chdir is None:
        return Invocation(words, environment, [], outputs)
    if not (directory := Path(options.chdir).absolute()).is_dir():
        raise InputError(f"--chdir {options.chdir}: there is no such folder")
    if options.inputs:
        raise InputError("--input fills a job's own folder, and with --chdir it has none")
    # The submitter may itself be a task of one of Slurm's arrays.
    own = {k: v for k, v in os.environb.items() if not k.startswith(b"SLURM_ARRAY_")}
    return Invocation(words, own | environment, [], outputs, os.fsencode(directory))


def _tasks(array: str | Iterable[int] | None) -> list[int] | None:
    if array is None:
        return None
    spans: Iterable[Sequence[int]]
    if isinstance(array, str):
        spans = map(_span, array.partition("%")[0].split(","))
    else:
        spans = ([n] for n in array)
    tasks: dict[int, None] = {}
    for span in spans:
        if len(tasks) + len(span) > MAX_TASKS:
            raise InputError(f"--array: it may have at most {MAX_TASKS:,} tasks")
        tasks |= dict.fromkeys(map(int, span))
    if not tasks:
        raise InputError(f"--array {array}: it has no task")
    return list(tasks)


def _array_limit(array: str | Iterable[int] | None) -> int:
    """As in Slurm, %0 is no limit."""
    if not (isinstance(array, str) and "%" in array):
        return 0
    if not re.fullmatch(r"\s*\d{1,9}\s*", limit := array.partition("%")[2], re.ASCII):
        raise InputError(f"--array {array}: after %, write how many tasks may run at once")
    return int(limit)


def _span(text: str) -> Sequence[int]:
    if not (match := re.fullmatch(r"\s*(\d{1,15})(?:-(\d{1,15})(?::0*([1-9]\d*))?)?\s*", text)):
        raise InputError(f"--array {text}: write like 1-50, 0-100:10 or 1,3,7")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def _is_inside(path: Path) -> bool:
    return not path.is_absolute() and ".." not in path.parts


def _name_of(path: Path) -> Path:
    """A path below the working directory keeps its folders, and any other only its name."""
    return path if _is_inside(path) else Path(Path(os.path.normpath(path.absolute())).name)


def _inputs(paths: Iterable[PathLike], upload: Write) -> list[Blob]:
    def refuse(path: Path, why: str) -> NoReturn:
        raise InputError(f"--input {path}: {why}")

    sources: dict[Path, Path] = {}
    for path in map(Path, paths):
        if sources.setdefault(name := _name_of(path), path) != path:
            raise InputError(f"--input: {sources[name]} and {path} would both be named {name}")
    entries = [entry for name, path in sources.items() for entry in walk(path, name, refuse)]
    return pack(entries, upload, refuse)


def _log_files(options: SubmitOptions) -> LogFiles | None:
    """As under sbatch, a relative name is within the folder where the job runs."""
    if options.stdout is None and options.stderr is None:
        return None
    folder = Path(options.chdir or "").absolute()
    for what, name in (("stdout", options.stdout), ("stderr", options.stderr)):
        if name is not None and ("\0" in str(name) or os.path.isdir(folder / name)):  # noqa: PTH112
            raise InputError(f"--{what} {name}: name a file")
    stdout, stderr = (os.fsencode(name or "") for name in (options.stdout, options.stderr))
    return LogFiles(gethostname(), bytes(folder), stdout, stderr, options.append)


def _output(path: Path) -> bytes:
    if not _is_inside(path) or "\0" in str(path):
        raise InputError(f"--output {path}: name a file within the job's own folder")
    return os.fsencode(path)
