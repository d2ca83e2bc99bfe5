"""Reads the `#SBATCH` lines of a script, as options of `submit` and options for Slurm.

A flag of `submit` wins over an `SBATCH_` variable, and such a variable wins over an `#SBATCH` line.
The module also looks through a script's commands for signs that it needs a real Slurm.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, time, timedelta
from typing import Any

from peergrid.policies.model import units
from peergrid.policies.model.sbatch.options import (
    CPUS,
    GPUS,
    HARMLESS,
    MEMORY,
    PASSED_ON,
    REFUSED,
    TASKS,
    Options,
    as_words,
    from_words,
    options_in_variables,
    read_options,
)
from peergrid.scenarios.errors import InputError, some

_SAME = {"job-name": "name", "array": "array", "chdir": "chdir", "export": "export"}
_SAME |= {"partition": "queue", "output": "stdout", "error": "stderr"}
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_HOURS = {"midnight": "00:00", "noon": "12:00", "fika": "15:00", "teatime": "16:00"}
_GPU = re.compile(r"(gres[/:])?gpu(:|$)")
# These patterns find the options of a call of srun. The word after an option is its value if it
# begins with a digit, or if the option is known to take one.
_WITH_A_VALUE = (
    r"-[ADJceimoptwx]|--(?:mem|gpus|cpus-per|time|gres|job-name|output|error|mpi|hint|partition"
    r"|distribution|nodelist|chdir|export|\w+[-_]bind)[\w-]*"
)
_SRUN = re.compile(
    rf"(?<![\w.-])srun[ \t]+((?:(?:{_WITH_A_VALUE})[ \t]+\S+[ \t]+|-\S+[ \t]+(?:\d\S*[ \t]+)?)*)"
)


def has_sbatch_lines(script: str) -> bool:
    return any(line.startswith("#SBATCH") for line in _head(script))


def read_sbatch_lines(
    script: str, name: str, environment: Mapping[str, str], notices: list[str]
) -> Options:
    """Returns the options from a script's `#SBATCH` lines and from `SBATCH_` variables.

    As under sbatch, lines after the first command are ignored, and a variable wins over a line.
    """
    lines = [line.removeprefix("#SBATCH") for line in _head(script) if line.startswith("#SBATCH")]
    try:
        options = stated_in([word for line in lines for word in shlex.split(line, comments=True)])
    except ValueError as error:
        raise InputError(f"{name}: #SBATCH: {error}") from None
    for option, value in options_in_variables(environment).items():
        if option in REFUSED:
            raise InputError(f"an SBATCH_ variable gives --{option}, and {REFUSED[option]}")
        options = _without(options, MEMORY if option in MEMORY else set()) | {option: value}
    for line in _head(script):
        if re.match(r"#(PBS|BSUB)\s", line) and "ignore-pbs" not in options:
            how = "write it as #SBATCH, or add #SBATCH --ignore-pbs"
            raise InputError(
                f"{name}: sbatch would read {line.strip()!r}, and submit cannot: {how}"
            )
        if re.match(r"#(DW|BB|BB_LUA)\s", line):
            raise InputError(f"{name}: {line.strip()!r} would not reach Slurm: write it in --bb")
    if len(re.findall(r"(?m)^[ \t]*#SBATCH\s", script)) > len(lines):
        late = "#SBATCH lines that are indented, or that follow a command"
        notices.append(f"{name}: as under sbatch, {late}, are ignored")
    if ignored := [f"--{option}" for option in options if option in HARMLESS]:
        notices.append(f"{name}: these #SBATCH options are ignored: {some(ignored)}")
    return options


def stated_in(words: list[str]) -> Options:
    """Returns the last value of each option. Raises ValueError if an option is not allowed."""
    options = Options()
    for name, value, written in read_options(words):
        if written[0].lower() in ("hetjob", "packjob", ":"):
            raise ValueError("a heterogeneous job cannot run on the grid: submit its parts as jobs")
        if not name:
            problem = f"{written[0]} is no option of sbatch"
            if written[0].startswith("--"):
                problem += ". One that a cluster adds belongs in its site's slurm.options"
            raise ValueError(problem)
        if name in REFUSED and (name, value) != ("input", "/dev/null"):
            raise ValueError(f"--{name}: {REFUSED[name]}")
        opposite = {"requeue": "no-requeue", "no-requeue": "requeue"}.get(name, name)
        options = _without(options, {opposite}) | {name: value}
        if written[0].endswith("=") or "" in written:  # An empty value unsets the option.
            del options[name]
    if len(clashing := sorted(MEMORY & options.keys())) > 1:
        raise ValueError(f"--{' and --'.join(clashing)} exclude each other")
    return options


def with_sbatch_options(given: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """Merges the `given` options of `submit` with a script's sbatch `options`.

    Returns the result as options of `submit`. A given option wins over the script's option.
    Raises ValueError for a bad value.
    """
    stated = stated_in(list(given.get("sbatch", ())))
    options = _overridden(
        _without(options, MEMORY if stated.keys() & MEMORY else set()) | stated, given
    )
    ours: dict[str, Any] = {key: options[name] for name, key in _SAME.items() if name in options}
    ours |= _amounts(options)
    if "time" in options:
        ours["time"] = _seconds(options["time"])
    if "begin" in options:
        ours["begin"] = _moment(options["begin"])
    if "account" in options:
        ours["vo"] = options["account"]
    if "nice" in options:
        ours["priority"] = -_signed(options["nice"] or "100", "nice")
    if "priority" in options:
        is_top = options["priority"].upper() == "TOP"
        ours["priority"] = 2**32 if is_top else _signed(options["priority"], "priority")
    if (mode := options.get("open-mode", "t")[:1].lower()) not in "at":
        raise ValueError(f"--open-mode {options['open-mode']}: write append or truncate")
    if mode == "a":
        ours["append"] = True
    if "no-requeue" in options:
        ours["rerun"] = False
    if "hold" in options:
        ours["hold"] = True
    passed_on = _without(options, options.keys() - PASSED_ON)
    return ours | dict(given) | {"sbatch": as_words(passed_on)}


def fewest_nodes(sbatch: Iterable[str]) -> int:
    return int(re.split(r"[-,:]", from_words(sbatch).get("nodes", "1"))[0])


def starts_several_tasks(script: str, tasks: int) -> bool:
    """Whether any `srun` in a script starts several tasks, as far as its text tells."""
    for arguments in _SRUN.findall(_code_of(script)):
        stated = re.search(r"(?:^|\s)(?:-n|--ntasks[= ])\s*(\d+)\b", arguments)
        if (int(stated[1]) if stated else tasks) > 1:
            return True
    return False


def loads_modules(script: str) -> bool:
    return bool(
        re.search(r"(?m)(^|[;&|])[ \t]*(module[ \t]+[a-z-]|ml[ \t]+[\w-])", _code_of(script))
    )


def slurm_variables_in(script: str) -> set[str]:
    return set(re.findall(r"\$\{?(SLURMD?_[A-Z_]+)", _code_of(script)))


def _code_of(script: str) -> str:
    """Returns a script without its comments, and with continued lines joined."""
    return re.sub(r"(?m)(^|\s)#.*", "", script.replace("\\\n", " "))


def _head(script: str) -> Iterator[str]:
    """Yields the lines before a script's first command."""
    for line in script.split("\n"):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        yield line


def _without(options: Options, names: set[str]) -> Options:
    return {name: value for name, value in options.items() if name not in names}


def _overridden(options: Options, given: Mapping[str, Any]) -> Options:
    """Returns the sbatch options, changed so that the flags of `submit` override them."""
    flags = {"account": "account", "qos": "qos", "constraint": "constraint", "partition": "queue"}
    names = {option: given[flag] for option, flag in flags.items() if flag in given}
    options = _without(options, set(names)) | {
        key: str(name) for key, name in names.items() if name
    }
    if "memory" in given:
        options = _without(options, MEMORY)
    if "priority" in given:
        options = _without(options, {"nice", "priority"})
    before = _amounts(options)
    if "gpus" in given:
        others = [one for one in options.get("gres", "").split(",") if one and not _GPU.match(one)]
        options = _without(options, {*GPUS, "gres"}) | (
            {"gres": ",".join(others)} if others else {}
        )
    has_shape = bool(options.keys() & {*TASKS, *CPUS, "nodes"})
    if "nodes" in given and has_shape:
        options = options | {"nodes": str(given["nodes"] or 1)}
    if "cpus" in given and has_shape and isinstance(cpus := given["cpus"], int):
        tasks = max(1, _amounts(options)["tasks"] if "nodes" in given else before["tasks"])
        options = _without(options, CPUS)
        if cpus % tasks:
            tasks = max(1, _amounts(options).get("nodes", 1))
            options = _without(options, TASKS)
        options = options | {"cpus-per-task": str(-(-cpus // tasks))}
    return options


def _amounts(options: Options) -> dict[str, int]:
    """Returns the least CPUs, GPUs and other amounts that Slurm would give the whole job.

    A site that does not run Slurm gives the job exactly these amounts.
    """

    def count(name: str, default: int = 0) -> int:
        return _count(options[name], name) if name in options else default

    def gpus_in(name: str) -> int:
        resources = options[name].split(",") if name in options else []
        lasts = (one.rpartition(":")[2] for one in resources if name != "gres" or _GPU.match(one))
        return sum(int(last) if last.isdecimal() else 1 for last in lasts)

    span = re.split(r"[-,:]", options.get("nodes", "1"))
    nodes, per_node = _count(span[0], "nodes"), count("ntasks-per-node")
    if per_node and "ntasks" in options and "nodes" not in options:
        nodes = -(-count("ntasks") // per_node)
    gpus_per_node = gpus_in("gpus-per-node") or gpus_in("gres") or gpus_in("gpus-per-socket")
    gpus = gpus_in("gpus") or nodes * gpus_per_node
    per_gpu, gpus_per_task = count("ntasks-per-gpu"), gpus_in("gpus-per-task")
    implied = per_gpu * gpus or per_node * nodes or (gpus_per_task and gpus // gpus_per_task)
    tasks = count("ntasks", implied or nodes)
    gpus = gpus or tasks * gpus_per_task or (per_gpu and -(-tasks // per_gpu))
    cpus = nodes if "overcommit" in options else tasks * count("cpus-per-task", 1)
    cpus = max(cpus, gpus * count("cpus-per-gpu"), nodes * count("mincpus"))
    amounts = {"cpus": cpus, "gpus": gpus, "tasks": tasks if tasks > 1 else 0}
    # With a range of nodes, the choice is left to Slurm.
    if len(set(span)) == 1 and (nodes > 1 or "nodes" in options):
        amounts["nodes"] = nodes
    for name, times in (("mem", nodes), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)):
        if name in options:
            amounts["memory"] = times * _bytes(options[name], name)
    return amounts


def _count(text: str, option: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise ValueError(f"--{option} {text}: write a whole number above 0")
    return int(text)


def _signed(text: str, option: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,10}", text):
        raise ValueError(f"--{option} {text}: write a whole number")
    return int(text)


def _bytes(text: str, option: str) -> int:
    try:
        return round(units.size(text, units.SBATCH))
    except (ValueError, OverflowError):
        raise ValueError(f"--{option} {text}: write like 500M or 4G") from None


def _seconds(text: str) -> int:
    """Reads the value of --time. The result is 0 if there is no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return 0
    try:
        return round(units.duration(text, units.SBATCH))
    except (ValueError, OverflowError):
        raise ValueError(f"--time {text}: write like 30, 2:00:00 or 1-12") from None


def _moment(text: str) -> float:
    """Reads `--begin` as seconds since 1970. A time of day that has passed means tomorrow."""
    now, word = datetime.now(), text.lower()
    if match := re.fullmatch(r"now(?:\+(\d{1,9})([a-z]*))?", word):
        for name, seconds in _UNITS.items():
            if name.startswith(match[2] or ""):
                return now.timestamp() + int(match[1] or 0) * seconds
    try:
        if word in ("today", "tomorrow"):
            return datetime.combine(now + timedelta(word == "tomorrow"), time()).timestamp()
        if "-" in word:
            return datetime.fromisoformat(text).timestamp()
        hour, minute, *second = map(int, _HOURS.get(word, word).split(":", 2))
        moment = datetime.combine(now, time(hour, minute, sum(second)))
    except ValueError:
        raise ValueError(
            f"--begin {text}: write like now+2hours, 16:00 or 2030-01-20T12:34"
        ) from None
    return (moment + timedelta(moment < now)).timestamp()
