"""Every option of `sbatch`, what the grid does with it, and how a list of options is read.

Each option is passed on to Slurm, carried out by the grid itself, ignored as harmless, or refused
with advice.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

# The options in the sets from here to `PASSED_ON` are given to Slurm as they were written.

# These say how many tasks, CPUs, GPUs and bytes a job gets. A site without Slurm heeds them too.
TASKS = {"ntasks", "ntasks-per-node", "ntasks-per-gpu"}
CPUS = {"cpus-per-task", "cpus-per-gpu", "mincpus"}
MEMORY = {"mem", "mem-per-cpu", "mem-per-gpu"}
GPUS = {"gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"}
_HEEDED = {*TASKS, *CPUS, *MEMORY, *GPUS, "nodes", "gres", "nice", "priority"}
# The values of these options mean something only on one cluster.
NAMING = {
    "account", "partition", "qos", "constraint", "reservation", "nodelist", "licenses", "wckey",
    "batch", "bb", "container", "container-id", "extra", "mcs-label", "network", "tres-per-task",
}  # fmt: skip
# These name things of one cluster too, but they can safely be left out when the job runs on another
# cluster.
ADVICE_AT_HOME = {"exclude", "prefer"}
# Only Slurm can give what these ask for.
NEEDING_SLURM = {
    "exclusive", "tmp", "overcommit", "core-spec", "thread-spec", "reboot", "resv-ports",
    "sockets-per-node", "cores-per-socket", "extra-node-info", "gpus-per-socket",
}  # fmt: skip
# These tune or label a job, which can do the same work without them.
TUNING = {
    "hint", "distribution", "mem-bind", "gpu-bind", "tres-bind", "cpu-freq", "gpu-freq", "power",
    "threads-per-core", "ntasks-per-core", "ntasks-per-socket", "gres-flags", "oversubscribe",
    "contiguous", "switches", "spread-job", "use-min-nodes", "wait-all-nodes", "delay-boot",
    "segment", "consolidate-segments", "spread-segments", "stepmgr", "no-kill", "oom-kill-step",
    "acctg-freq", "profile", "propagate", "comment",
}  # fmt: skip
PASSED_ON = {*_HEEDED, *NAMING, *ADVICE_AT_HOME, *NEEDING_SLURM, *TUNING}

# The grid itself does what these ask for, so Slurm is not told of them.
OF_THE_GRID = {
    "job-name", "time", "array", "chdir", "output", "error", "open-mode", "export", "hold",
    "requeue", "no-requeue", "ignore-pbs", "begin",
}  # fmt: skip
# These are ignored with a notice, since a job does the same work without them.
HARMLESS = {
    "mail-type", "mail-user", "parsable", "quiet", "verbose", "kill-on-invalid-dep",
    "time-min", "get-user-env",
}  # fmt: skip
# These options are refused. Each maps to the reason, and to what the user should do instead.
REFUSED = {
    "dependency": "it names Slurm's jobs: remove it, and give submit --after or --after-any",
    "deadline": "the grid has no deadlines: remove it",
    "signal": "it would not reach the script: remove it, trap TERM, and give submit --grace",
    "input": "a job has no standard input: remove it, and redirect the file in the script",
    "clusters": "the grid chooses the cluster: remove it, and give submit --site",
    "cluster-constraint": "the grid chooses the cluster: remove it, and give submit --requires",
    "export-file": "the file is not read: remove it, and give submit --export",
    "nodefile": "the file is not read: name the nodes with --nodelist",
    "bbf": "the file is not read: write its text in --bb",
    "wait": "submit does not wait: remove it, and run peergrid wait",
    **dict.fromkeys(["uid", "gid"], "a job runs as the user of its site: remove it"),
    **dict.fromkeys(
        ["wrap", "test-only", "help", "usage", "version"], "sbatch would not run the script"
    ),
}

_ALL = {*PASSED_ON, *OF_THE_GRID, *HARMLESS, *REFUSED}
_OLDER_NAMES = {"tasks-per-node": "ntasks-per-node", "workdir": "chdir", "cluster": "clusters"}
_SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile",
    "G": "gpus", "H": "hold", "h": "help", "i": "input", "J": "job-name", "k": "no-kill",
    "L": "licenses", "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks",
    "O": "overcommit", "o": "output", "p": "partition", "Q": "quiet", "q": "qos",
    "S": "core-spec", "s": "oversubscribe", "t": "time", "V": "version", "v": "verbose",
    "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_WITH_NO_VALUE = {
    "contiguous", "help", "hold", "ignore-pbs", "no-requeue", "overcommit", "oversubscribe",
    "parsable", "quiet", "reboot", "requeue", "spread-job", "stepmgr", "test-only", "usage",
    "use-min-nodes", "verbose", "version", "wait", "consolidate-segments", "spread-segments",
}  # fmt: skip
# These options may have a value, but only in the same word, as in --nice=10.
_WITH_OPTIONAL_VALUE = {
    "exclusive", "get-user-env", "nice", "no-kill", "oom-kill-step", "propagate", "resv-ports",
}  # fmt: skip
# Most variables are named after their options, as SBATCH_MEM_PER_CPU is.
_WITH_A_VARIABLE = {
    "account", "acctg-freq", "batch", "clusters", "constraint", "container", "container-id",
    "core-spec", "cpus-per-gpu", "delay-boot", "distribution", "error", "exclusive", "export",
    "get-user-env", "gpu-bind", "gpu-freq", "gpus", "gpus-per-node", "gpus-per-socket", "qos",
    "gpus-per-task", "gres", "gres-flags", "hint", "ignore-pbs", "input", "job-name", "network",
    "mem-bind", "mem-per-cpu", "mem-per-gpu", "no-kill", "no-requeue", "open-mode", "output",
    "overcommit", "partition", "power", "profile", "requeue", "reservation", "signal", "wait",
    "spread-job", "thread-spec", "threads-per-core", "tres-bind", "tres-per-task", "wckey",
    "use-min-nodes", "wait-all-nodes", "cluster-constraint",
}  # fmt: skip
VARIABLES = {
    **{f"SBATCH_{name.upper().replace('-', '_')}": name for name in sorted(_WITH_A_VARIABLE)},
    "SBATCH_ARRAY_INX": "array", "SBATCH_TIMELIMIT": "time", "SBATCH_MEM_PER_NODE": "mem",
    "SBATCH_BURST_BUFFER": "bb", "SBATCH_CPU_FREQ_REQ": "cpu-freq",
    "SBATCH_REQ_SWITCH": "switches", "SBATCH_SEGMENT_SIZE": "segment",
}  # fmt: skip

Options = dict[str, str]  # The keys are long names. An option with no value has an empty string.


class Option(NamedTuple):
    """One option, as `read_options` found it."""

    name: str  # This is the long name, or is empty if sbatch has no such option.
    value: str
    words: tuple[str, ...]  # These are the words as they were written.


def read_options(words: Iterable[str]) -> Iterator[Option]:
    """Reads options as sbatch does, so `-c4`, `-c 4` and `--cpus-per-t=4` are all alike."""
    rest = iter(words)
    for word in rest:
        if word.startswith("--"):
            start, joint, value = word[2:].partition("=")
            name, is_joined = _long_name(start), bool(joint)
        else:
            name = _SHORT.get(word[1:2], "") if word.startswith("-") else ""
            value, is_joined = word[2:], len(word) > 2
            if name in _WITH_NO_VALUE and value:  # Several switches may share one word, as in -Hs.
                yield Option(name, "", (word[:2],))
                yield from read_options([f"-{value}", *rest])
                return
        if is_joined and name in _WITH_NO_VALUE:
            raise ValueError(f"--{name} takes no value")
        if is_joined or not name or name in _WITH_NO_VALUE | _WITH_OPTIONAL_VALUE:
            yield Option(name, value, (word,))
        elif (following := next(rest, None)) is None:
            raise ValueError(f"--{name} needs a value")
        else:
            yield Option(name, following, (word, following))


def options_in_variables(environment: Mapping[str, str]) -> Options:
    """Returns the options that `SBATCH_` variables set.

    A switch is on if its variable is empty, "yes", or a number other than 0.
    """
    options = Options()
    for variable, name in VARIABLES.items():
        if (value := environment.get(variable)) is None:
            continue
        is_switch = name in _WITH_NO_VALUE | _WITH_OPTIONAL_VALUE
        if is_switch and (value.lower() in ("", "yes") or (value.isdecimal() and int(value))):
            options[name] = ""
        elif value and name not in _WITH_NO_VALUE and not (is_switch and value in ("0", "no")):
            options[name] = value
    return options


def as_words(options: Options) -> tuple[str, ...]:
    return tuple(f"--{name}={value}" if value else f"--{name}" for name, value in options.items())


def from_words(words: Iterable[str]) -> Options:
    """Reads what `as_words` wrote."""
    return dict(word[2:].partition("=")[::2] for word in words)


def _long_name(start: str) -> str:
    """Returns the option that begins with `start`, or "" if none does."""
    if start in _ALL or start in _OLDER_NAMES:
        return _OLDER_NAMES.get(start, start)
    names = sorted(name for name in _ALL if start and name.startswith(start))
    if len(names) > 1:
        raise ValueError(f"--{start} could be --{' or --'.join(names)}")
    return "".join(names)
