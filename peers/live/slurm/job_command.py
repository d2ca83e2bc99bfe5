"""The shell text with which a pilot starts an attempt's command."""

import re

from peergrid.peers.live.files.attempt_folders import WORK
from peergrid.peers.live.files.file_transfer import Invocation
from peergrid.peers.live.process.devices import VISIBLE
from peergrid.peers.live.process.environment import ARRAY_VARIABLE, TASK_VARIABLES
from .shell import quoted

# These are the batch system's to set, whatever they were where the job was submitted.
_OF_THE_ALLOCATION = re.compile(f"(SLURMD?|SBATCH|SRUN)_.*|{VISIBLE}|TMPDIR|HOSTNAME".encode())


def job_command(invocation: Invocation) -> str:
    """The shell sets the variables that it can, since all users of a node can see arguments."""
    hint = "echo 'Do the sites share that folder?' >&2"
    lines = [f"cd -- {quoted(directory_of(invocation))} || {{ {hint}; exit 126; }}"]
    lines += ['export SLURM_SUBMIT_DIR="$PWD"']  # and not its pilot's folder
    others, ours = [], (*TASK_VARIABLES, ARRAY_VARIABLE.encode())
    for name, value in invocation.environment.items():
        is_inherited = invocation.directory and name not in ours
        if name == b"PWD" or (is_inherited and _OF_THE_ALLOCATION.fullmatch(name)):
            continue
        if re.fullmatch(rb"[A-Za-z_]\w*", name):
            lines.append(f"export {quoted(name + b'=' + value)} 2>/dev/null")
        else:
            others.append(name + b"=" + value)
    command = quoted(*invocation.command)
    if others:  # env would take a program whose name has a = for one more
        command = f"""/usr/bin/env -- {quoted(*others)} "$BASH" -c 'exec -- "$@"' job {command}"""
    return "\n".join([*lines, f"exec -- {command}\n"])


def directory_of(invocation: Invocation) -> str | bytes:
    return invocation.directory or f"./{WORK}"
