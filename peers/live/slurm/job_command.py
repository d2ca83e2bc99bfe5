"""The variables that a job has on a cluster, and the shell text with which its pilot starts it.

A site reaches its cluster through a *prefix*, a command such as `ssh login1`. This machine's
variables must not reach the job that way. But a prefix such as `env` or `sudo -E` passes them on,
and sbatch would then give them to the pilot. So the site lists their names in the variable
PEERGRID_INHERITED. If that variable arrives on the cluster, the listed variables came with it, and
the script there unsets them.
"""

import os
import re
from collections.abc import Mapping, Sequence

from msgspec import structs

from peergrid.peers.live.files.attempt_folders import FAILURE, WORK, shown
from peergrid.peers.live.process import environment
from peergrid.peers.live.process.spawning import env_command
from peergrid.peers.live.requests import Invocation, Layout, variables_as_bytes
from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.sbatch.variables import LOGIN_VARIABLES, without_job_variables
from .shell import quoted

_ADVICE = "To run it in a folder of its own, send its files with --input and give no --chdir"
_OURS = "PEERGRID_INHERITED"
FORGET_OURS = f"unset -v ${_OURS} {_OURS} 2>/dev/null\n"
_PLAIN = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SET_BY_SLURM = ("TMPDIR", "HOSTNAME", "PWD")
_FOR_SLURMS_COMMANDS = re.compile(rf"{LOGIN_VARIABLES}|LD_LIBRARY_PATH|KRB5CCNAME|PWD|SLURM_.*")
# sbatch reads these variables as options. They would break a pilot, as by making it an array, so
# they are never passed on.
_NOT_FOR_A_PILOT = re.compile(r"SBATCH_(ARRAY_INX|SIGNAL|EXPORT|ERROR|INPUT)")
# This script gives a job the environment of a login. The login profile runs in a shell of its own,
# so that a profile that prints, fails or exits does no harm to the job.
_LOG_IN = """\
slurm=$(type -P srun)
unset -v LD_LIBRARY_PATH SLURM_JWT
PATH=/usr/local/bin:/usr/bin:/bin
"$BASH" -lc 'export -f module ml _module_raw
    { export -p; export -pf; } >|"$0"' "$PWD/login" &>/dev/null
source ./login 2>/dev/null
[[ -z $slurm || $(type -P srun) ]] || PATH+=:${slurm%/*}
"""


def for_the_prefix(variables: Mapping[str, str], prefix: Sequence[str]) -> dict[str, str]:
    """Returns the environment in which a site runs its prefix, given the site's own variables."""
    kept = without_job_variables(variables)
    kept = {name: value for name, value in kept.items() if not _NOT_FOR_A_PILOT.fullmatch(name)}
    if prefix:  # A shell cannot unset a variable with an odd name.
        kept = {name: value for name, value in kept.items() if _PLAIN.fullmatch(name)}
    needed = {word.partition("=")[0] for word in prefix} if prefix else _SET_BY_SLURM
    names = (name for name in kept if _PLAIN.fullmatch(name) and name not in needed)
    return kept | {_OURS: " ".join(n for n in names if not _FOR_SLURMS_COMMANDS.fullmatch(n))}


def on_a_cluster(invocation: Invocation, job: Job, layout: Layout, site: int) -> Invocation:
    """Returns the invocation with only those variables that may go to the site's cluster."""
    system, named = layout.grid.sites[site].batch_system, invocation.environment
    inherited = invocation.inherited
    if invocation.directory and inherited is None and not invocation.wants_login:
        # Older journals store the variables that a job inherited together with those that the user
        # named. A variable that has the same value at this site is taken to be inherited.
        shared = variables_as_bytes(environment.inherited(layout)).items()
        inherited = {k: v for k, v in named.items() if (k, v) in shared or k in (b"PATH", b"HOME")}
        named = {name: value for name, value in named.items() if name not in inherited}
    ours = environment.job_variables(job, layout, site)
    if name := (job.terms or PLAIN).name:
        ours["SLURM_JOB_NAME"] = name
    has_prefix = bool(system and system.prefix)
    return structs.replace(
        invocation,
        environment=named | variables_as_bytes(ours),
        inherited=None if has_prefix else inherited,
        wants_login=has_prefix or invocation.wants_login,
    )


def job_command(invocation: Invocation) -> str:
    """Returns the shell text that runs a job.

    The shell itself sets the variables, since all users of a node can see a command's arguments.
    """
    lines, words = [], [quoted(word) for word in invocation.command]
    if invocation.script:
        # The path is bytes, which Path does not take.
        name = os.path.basename(invocation.command[invocation.script_word])  # noqa: PTH119
        lines += [
            f'mkdir -p script && set -- "$PWD"/script/{quoted(name)} || exit 126',
            f'printf %s {quoted(invocation.script)} >"$1" && chmod 700 "$1" || exit 126',
        ]
        words[invocation.script_word] = '"$1"'
    has_its_own = invocation.wants_login or invocation.inherited is not None
    lines.append(FORGET_OURS if has_its_own else f"unset {_OURS}")
    lines.append("unset SLURM_TIME_FORMAT")  # The site set this for its own calls.
    if invocation.wants_login:
        lines.append(_LOG_IN)
    folder = directory_of(invocation)
    why = f"it cannot enter {shown(os.fsdecode(folder))} on the cluster. {_ADVICE}"
    lines.append(
        f"cd -- {quoted(folder)} || {{ echo {quoted(why)} | tee {FAILURE} >&2; exit 126; }}"
    )
    # The job must see its own folder here, and not its pilot's.
    lines.append('export SLURM_SUBMIT_DIR="$PWD" SLURM_EXPORT_ENV=ALL')
    inherited = (invocation.inherited or {}).items()
    variables = {name: value for name, value in inherited if os.fsdecode(name) not in _SET_BY_SLURM}
    variables |= invocation.environment
    variables.pop(b"PWD", None)
    odd = {name: variables.pop(name) for name in list(variables) if not _is_plain(name)}
    # A shell cannot set a variable with an odd name, so `env` sets those. `env` then starts the
    # command through bash, since it would mistake a program with a = in its name for a variable.
    if odd:
        command, carriers = env_command(odd)
        words[:0] = [quoted(*command), """"$BASH" -c 'exec -- "$@"' job"""]
        variables |= carriers
    lines += [f"export {quoted(b'='.join(pair))} 2>/dev/null" for pair in variables.items()]
    return "\n".join([*lines, f"exec -- {' '.join(words)}\n"])


def directory_of(invocation: Invocation) -> str | bytes:
    return invocation.directory or f"./{WORK}"


def _is_plain(name: bytes) -> bool:
    return bool(_PLAIN.fullmatch(os.fsdecode(name)))
