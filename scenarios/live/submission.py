"""Checks a submission and packs its files, before any site sees the job.

`prepare` turns a command and the options of `submit` into a `Job` and an `Invocation`. The `Job`
says what resources are needed, and the `Invocation` says what to run. Every option is checked
before the inputs are uploaded, since the upload may take a long time.
"""

import getpass
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from socket import gethostname
from typing import Any, NamedTuple, NoReturn
from zlib import crc32

from msgspec import structs

from peergrid.peers.live.client import pack
from peergrid.peers.live.requests import Blob, Invocation, LogFiles, Write, variables_as_bytes
from peergrid.policies.model import units
from peergrid.policies.model.job import PLAIN, Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.model.sbatch.options import (
    ADVICE_AT_HOME,
    CPUS,
    MEMORY,
    TASKS,
    TUNING,
    from_words,
)
from peergrid.policies.model.sbatch.variables import (
    AT_ANY_SITE,
    LOGIN_VARIABLES,
    without_job_variables,
)
from peergrid.policies.model.timebase import from_seconds
from peergrid.scenarios.errors import InputError, some
from .command_files import Program, files_named, is_inside, name_of, program_of
from .sbatch_lines import (
    fewest_nodes,
    has_sbatch_lines,
    loads_modules,
    read_sbatch_lines,
    slurm_variables_in,
    starts_several_tasks,
    with_sbatch_options,
)
from .state import GridConfig

PathLike = str | os.PathLike[str]
MAX_COMMAND_BYTES = 100_000
MAX_TASKS = 100_000
PLANNED_TIME = 3600  # A job that states no time is planned with this many seconds.
YEAR = 365 * 86400

# These variables say where things are on this machine. They would only break the job's environment
# on another machine.
_OF_THIS_MACHINE = re.compile(
    rf"{LOGIN_VARIABLES}|LD_LIBRARY_PATH|MANPATH|TMPDIR|HOSTNAME|OLDPWD|SHLVL|_|_LMFILES_|LOADEDMODULES"
    r"|(SSH|XDG|DBUS|BASH|_*LMOD|_*MODULES?|_ModuleTable).*"
)

_ONLY_IN_SLURM = {*TUNING, *ADVICE_AT_HOME, "qos", "wckey"}


@dataclass
class SubmitOptions:
    """The options of `submit`, with their defaults."""

    cpus: int = 1
    gpus: int = 0
    nodes: int = 0
    tasks: int = 0  # Only sbatch's options can set the number of tasks.
    memory: str | float = 0
    time: str | float | None = None  # None leaves the limit to the site, and 0 asks for no limit.
    grace: str | float = "5s"
    rerun: bool = True
    retries: int = 0
    retry_delay: str | float = 0
    hold: bool = False
    begin: float | None = None  # This is in seconds since 1970. Only sbatch's options can state it.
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
    vo: str = ""  # The job is charged to this virtual organization, which is like a Slurm account.
    account: str = ""
    qos: str = ""
    constraint: str = ""
    export: str | None = None
    # These options are written as for sbatch. After `with_sbatch_options` has read them, this field
    # holds only the options that are passed on to Slurm.
    sbatch: Sequence[str] = ()


SUBMIT_OPTIONS = {option.name for option in fields(SubmitOptions)}


def prepare(
    command: Sequence[PathLike],
    given: Mapping[str, Any],
    notices: list[str],
    upload: Write,
    is_for_a_cluster: bool = False,
) -> tuple[Job, Invocation, list[int] | None]:
    """Returns the job, its invocation, and its task numbers if it is an array.

    The `given` options win over a script's `#SBATCH` lines. Large inputs are sent through `upload`.
    """
    for what, value in {**given, "command": command}.items():
        if what in ("command", "inputs", "outputs", "sbatch") and isinstance(
            value, str | bytes | os.PathLike
        ):
            raise InputError(f"{what}: give a list, since no shell is there to split it")
    if not (words := [os.fsdecode(word) for word in command]) or not words[0]:
        raise InputError("name the command to run, after --")
    inputs = list(map(Path, given.get("inputs", ())))
    program = program_of(words, inputs, Path(given.get("chdir", "")))
    script = os.fsdecode(program.script) if program else ""
    is_batch = has_sbatch_lines(script)
    options = _options({**given, "inputs": inputs}, program, script, notices)
    words, named, copied = _with_files(words, program, options, notices)
    runs_here = is_batch or options.chdir is not None
    exports = exports_of(options.export, "export" in given, runs_here, notices)
    tasks = _tasks(options.array)
    options.env = {**exports.named, **_of_an_array(tasks or []), **options.env}
    job, invocation = _job(options), _invocation(words, options)
    invocation.is_script = bool(script or given.get("sbatch"))
    invocation.wants_login = exports.wants_login
    if exports.inherited is not None:
        invocation.inherited = variables_as_bytes(exports.inherited)
    if copied:
        invocation.script, invocation.script_word = copied.script, copied.place
    if max(job.request.nodes, fewest_nodes(options.sbatch)) > 1:
        job = job.with_terms(needs_slurm="only Slurm gives a job several nodes")
    elif starts_several_tasks(script, job.request.tasks or 1):
        job = job.with_terms(needs_slurm="only Slurm's srun starts several tasks")
    elif is_for_a_cluster and loads_modules(script):
        # A shell carries on if `module load` fails, so at another site the job would complete, but
        # with the wrong software.
        job = job.with_terms(needs_slurm="it lacks the modules that the script loads")
    invocation.log_files = _log_files(options)
    # The inputs are packed last, since uploading them may take a long time.
    invocation.inputs = _named_inputs(named, upload, notices)
    invocation.named_inputs = len(invocation.inputs)
    invocation.inputs += _inputs(options.inputs, upload)
    return job, invocation, tasks


def amount(option: str, value: object, parse: Callable[[object], float], most: float) -> float:
    """Parses an option's value, and checks that it is between 0 and `most`."""
    try:
        parsed = parse(value)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not 0 <= parsed <= most:
        raise InputError(f"{option} {value}: must be between 0 and {most:g}")
    return parsed


def _options(
    given: dict[str, Any], program: Program | None, script: str, notices: list[str]
) -> SubmitOptions:
    """Merges the given options with the options in a script's #SBATCH lines.

    A script with #SBATCH lines gets sbatch's defaults too.
    """
    name = str(program.path) if program and script else ""
    lines = read_sbatch_lines(script, name, os.environ, notices) if script else {}
    try:
        stated = with_sbatch_options(given, lines)
    except ValueError as error:
        raise InputError(f"{name}: #SBATCH: {error}" if name else str(error)) from None
    if has_sbatch_lines(script):
        if unset := slurm_variables_in(script) - AT_ANY_SITE - set(given.get("env", ())):
            notices.append(f"{name}: only a Slurm site sets these: {some(sorted(unset))}")
        stated.setdefault("name", Path(name).name)
        if not given["inputs"]:
            stated.setdefault("chdir", ".")
        if "chdir" in lines:
            stated["env"] = {"SLURM_SUBMIT_DIR": str(Path.cwd()), **stated.get("env", {})}
        if "stdout" not in stated:
            stated["stdout"] = "slurm-%A_%a.out" if "array" in stated else "slurm-%j.out"
            stated.setdefault("stderr", stated["stdout"])
    return SubmitOptions(**stated)


def _with_files(
    words: list[str], program: Program | None, options: SubmitOptions, notices: list[str]
) -> tuple[list[str], list[Path], Program | None]:
    """Returns the command, the files that its arguments name, and any program that must be copied.

    A program that can travel as one of the job's inputs is added to `options.inputs`, and None is
    returned in its place.
    """
    words, place, named = list(words), program.place if program else 0, list[Path]()
    if options.chdir is None:
        words[place + 1 :], paths = files_named(words[place + 1 :], notices)
        # If an old copy of an output were sent with the job, it could be mistaken for the job's own
        # result.
        for path in sorted(set(paths) & set(map(Path, options.outputs)) - set(options.inputs)):
            notices.append(f"{path} is an --output, so it is sent along only as an --input")
            paths = [other for other in paths if other != path]
        inputs = [*map(Path, options.inputs), *(path for path in paths if not is_inside(path))]
        names = list(map(name_of, inputs))
        named = [p for p in paths if is_inside(p) and not any(map(p.is_relative_to, names))]
        options.inputs = inputs
    if not program:
        return words, named, None
    interpreter = program.interpreter
    if options.chdir is None and not program.path.is_absolute():
        words[place], options.inputs = f"./{name_of(program.path)}", [*options.inputs, program.path]
        return [*interpreter, *words], named, None
    words[place] = str(program.path.absolute())
    if re.search(rb"dirname\W+(0|BASH_SOURCE)\b|\$\{(0|BASH_SOURCE\S*)%|__file__", program.script):
        notices.append(f"{program.path}: a copy of it runs, so it finds no files beside itself")
    return [*interpreter, *words], named, program._replace(place=len(interpreter) + place)


def _of_an_array(tasks: list[int]) -> dict[str, str]:
    """Returns Slurm's variables for an array. The step is 1 unless the tasks are evenly spaced."""
    if not tasks:
        return {}
    steps = {later - earlier for earlier, later in pairwise(sorted(tasks))}
    step = steps.pop() if len(steps) == 1 else 1
    values = {"COUNT": len(tasks), "MIN": min(tasks), "MAX": max(tasks), "STEP": step}
    return {f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in values.items()}


def _job(options: SubmitOptions) -> Job:
    """Checks the options, and returns the job that they describe.

    The job has no id until its home site accepts it.
    """
    time = PLANNED_TIME if options.time is None else options.time
    stated = amount("--time", time, units.duration, 10 * YEAR)
    limit = from_seconds(stated or PLANNED_TIME) or 1
    grace = from_seconds(amount("--grace", options.grace, units.duration, YEAR))
    for what in ("cpus", "gpus", "nodes", "retries"):
        if not (isinstance(count := getattr(options, what), int) and 0 <= count < 10**9):
            raise InputError(f"--{what} {count}: write a whole number, and none below 0")
    if not (options.cpus and math.isfinite(options.priority)):
        raise InputError("--cpus must be above 0, and --priority a number")
    if options.retry_delay and not options.retries:
        raise InputError("--retry-delay is the time between retries: give --retries too")
    if options.retries and not options.rerun:
        raise InputError("--retries starts a job again, which --no-rerun forbids")
    # Encoding the name and decoding it as UTF-8 gives the same name in any locale.
    name = options.name.encode(errors="surrogateescape").decode(errors="replace")
    if not name.isprintable():
        raise InputError(f"--name {options.name!r}: use visible characters")
    if odd := [word for word in options.sbatch if not word.isprintable()]:
        raise InputError(f"{odd[0]!r}: use visible characters")
    user, requires = getpass.getuser(), tuple(sorted(options.requires.items()))
    terms = Terms(
        user,
        options.queue,
        options.priority,
        options.rerun,
        account=options.vo,
        max_replans=None if options.rerun else 0,
        overrun=grace,
        name=name,
        retries=options.retries,
        limit="default" if options.time is None else "stated" if stated else "unlimited",
        sbatch=tuple(options.sbatch),
        qos=from_words(options.sbatch).get("qos", ""),
        retry_delay=from_seconds(
            amount("--retry-delay", options.retry_delay, units.duration, YEAR)
        ),
        is_held=bool(options.hold),
        not_before=from_seconds(options.begin or 0),  # `submit` moves this to the grid's clock.
        array_limit=_array_limit(options.array),
    )
    memory = round(amount("--memory", options.memory, _memory, 1e18))
    tasks = options.tasks if options.tasks and options.cpus % options.tasks == 0 else 0
    nodes = options.nodes if max(options.nodes, tasks) > 1 else 0
    request = Request(options.cpus, memory, 0, requires, options.gpus, nodes=nodes, tasks=tasks)
    return Job(0, 0, 0, request, limit + grace, user=crc32(user.encode()) + 1, terms=terms)


def _memory(value: object) -> float:
    return units.size(value, units.SUBMIT)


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
    return Invocation(words, environment, [], outputs, os.fsencode(directory))


def _tasks(array: str | Iterable[int] | None) -> list[int] | None:
    """Returns the task numbers of an array, or None for a single job."""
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
    """Returns how many of an array's tasks may run at once. As in Slurm, 0 is no limit."""
    if not (isinstance(array, str) and "%" in array):
        return 0
    if not re.fullmatch(r"\s*\d{1,9}\s*", limit := array.partition("%")[2], re.ASCII):
        raise InputError(f"--array {array}: after %, write how many tasks may run at once")
    return int(limit)


def _span(text: str) -> Sequence[int]:
    if not (match := re.fullmatch(r"\s*(\d{1,15})(?:-(\d{1,15})(?::0*([1-9]\d*))?)?\s*", text)):
        raise InputError(f"--array {text}: write like 1-50, 0-100:10 or 1,3,7")
    return range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1))


def _inputs(paths: Iterable[PathLike], upload: Write) -> list[Blob]:
    def refuse(path: Path, why: str) -> NoReturn:
        raise InputError(f"--input {path}: {why}")

    sources: dict[Path, Path] = {}
    for path in map(Path, paths):
        if sources.setdefault(name := name_of(path), path) != path:
            raise InputError(f"--input: {sources[name]} and {path} would both be named {name}")
    return pack(sources, upload, refuse)


def _named_inputs(paths: list[Path], upload: Write, notices: list[str]) -> list[Blob]:
    """Packs the files and folders that the command's arguments name.

    A file that cannot be sent causes a notice, and not an error, since the job may not need every
    file in a folder.
    """

    def skip(path: Path, why: str) -> None:
        notices.append(f"{path} is not sent along: {why}")

    return pack({path: path for path in paths}, upload, skip)


def _log_files(options: SubmitOptions) -> LogFiles | None:
    """Returns the files that `stdout` and `stderr` name, or None if neither option is set.

    As under sbatch, a relative name starts from `chdir`, or else from the working directory.
    """
    if options.stdout is None and options.stderr is None:
        return None
    folder = Path(options.chdir or "").absolute()
    for what, name in (("stdout", options.stdout), ("stderr", options.stderr)):
        if name is not None and ("\0" in str(name) or os.path.isdir(folder / name)):  # noqa: PTH112
            raise InputError(f"--{what} {name}: name a file")
    stdout, stderr = (os.fsencode(name or "") for name in (options.stdout, options.stderr))
    return LogFiles(gethostname(), bytes(folder), stdout, stderr, options.append)


def _output(path: Path) -> bytes:
    if not is_inside(path) or "\0" in str(path):
        raise InputError(f"--output {path}: name a file within the job's own folder")
    return os.fsencode(path)


class Exports(NamedTuple):
    """Which of the submitter's variables a job gets."""

    named: dict[str, str]  # These variables are sent to whichever site runs the job.
    # The job inherits these variables from the submitter, except at a cluster that is reached
    # through a `slurm.prefix` command, such as ssh. If this field is None, the job gets its site's
    # variables.
    inherited: dict[str, str] | None
    wants_login: bool = False


def exports_of(export: str | None, is_a_flag: bool, runs_here: bool, notices: list[str]) -> Exports:
    """Returns the variables that a job gets, by reading `export` as sbatch does.

    The value is ALL, NONE, or a list of names with or without values. The list may begin with ALL.

    By default, the submitter's variables are not sent to a cluster that is reached through
    `slurm.prefix`. ALL in a script does not change that, since many scripts state ALL only to
    repeat sbatch's default. ALL as a flag of `submit` does send the variables to such a cluster.
    """
    own = without_job_variables(os.environ)
    if export is None:
        return Exports({}, own if runs_here else None)
    named, has_all = dict[str, str](), False
    for term in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export):
        name, has_value, value = term.strip().partition("=")
        if has_value:
            named[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
        elif name.upper() in ("ALL", "NONE", "NIL"):
            has_all |= name.upper() == "ALL"
        elif name in os.environ:
            named[name] = os.environ[name]
        else:
            notices.append(f"--export {name}: there is no such variable here")
    if has_all and is_a_flag:
        named = {k: v for k, v in own.items() if not _OF_THIS_MACHINE.fullmatch(k)} | named
    return Exports(named, own if has_all else None, wants_login=not has_all)


def placement_notices(job: Job, home: int, config: GridConfig) -> Iterator[str]:
    """Yields notices if a job's sbatch options rule some sites out, or are ignored at some."""
    terms = job.terms or PLAIN
    amounts, options = {*TASKS, *CPUS, *MEMORY}, from_words(terms.sbatch)
    if options.keys() <= amounts and not terms.needs_slurm:
        return
    from .layout import layout_of  # That module is slow to import.

    grid = layout_of(config, None, []).grid
    job = structs.replace(job, home=home, speed=grid.sites[home].machine.speed)
    sites = [grid.sites[site] for site in (config.present if grid.protocol.shares_jobs else [home])]
    if not (able := [site for site in sites if site.machine.can_run(job)]):
        return  # The job's home site will refuse the job, and say why.
    if reasons := [f"{s.name}: {why}" for s in sites if (why := s.machine.obstacle(job))]:
        yield f"it can run only at {some([site.name for site in able])} ({some(reasons)})"
    has_qos = any(qos.name == terms.qos for site in able for qos in site.rules.accounting.qos)
    only_in_slurm = _ONLY_IN_SLURM - {"qos"} if has_qos else _ONLY_IN_SLURM
    unheeded = [f"--{name}" for name in options if name in only_in_slurm]
    if unheeded and (names := [site.name for site in able if not site.batch_system]):
        yield f"these options are ignored at {some(names)}, which has no Slurm: {some(unheeded)}"
