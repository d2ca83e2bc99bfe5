"""Runs Slurm's commands on a login node, with variables that fix the format of their output."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from peergrid.peers.live.client import run_steps
from peergrid.peers.outcome import EngineError
from peergrid.scenarios.errors import RunError

PATIENCE_SECONDS = 120
NOT_FOUND, TIMED_OUT = 127, 124  # These are exit codes of `timeout`.

# Times are given in UTC and printed as seconds since 1970, so a change of the clocks cannot matter.
# SLURM_CLUSTERS stays if it names one cluster, since some centres choose the cluster that way.
_PREAMBLE = f"""
unset "${{!SACCT@}}" "${{!SCONTROL_@}}" "${{!SSHARE_@}}" SLURM_BITSTR_LEN SLURM_DEBUG_FLAGS
case $SLURM_CLUSTERS in *,* | all | "") unset SLURM_CLUSTERS ;; esac
export LC_ALL=C TZ=UTC0 SLURM_TIME_FORMAT=%s
keeping_errors() {{
    {{ errors=$(timeout --foreground {PATIENCE_SECONDS} "$@" 2>&1 >&3); }} 3>&1
}}
"""
# Slurm's commands may print a header and exit with 0 although the database gave them no answer.
_FAILURE = re.compile(
    r"(?i)(error|problem).*(slurmdbd|database|query|request|denied|timed out|persist)"
    r"|accounting storage is disabled|not running a supported accounting"
)


@dataclass(frozen=True)
class Answer:
    """What a command printed, and how it ended."""

    code: int
    output: str
    errors: str

    @property
    def problem(self) -> str | None:
        """Says in one line why the command failed, if it did."""
        if self.code == TIMED_OUT:
            return f"it timed out after {PATIENCE_SECONDS} s"
        if self.code == NOT_FOUND:
            return "the command is not on the PATH"
        if not (self.code or _FAILURE.search(self.errors)):
            return None
        lines = (self.errors or self.output).splitlines()
        return lines[-1].strip() if lines else f"it ended with code {self.code}"


@dataclass(frozen=True)
class LoginNode:
    """The machine that a prefix such as `ssh login1` leads to, or this one if it is empty."""

    prefix: Sequence[str]

    def ask(self, commands: Mapping[str, Sequence[str]]) -> dict[str, Answer]:
        """Runs the commands in one login. If that fails, it raises RunError, and never retries."""
        script = _PREAMBLE + "".join(
            f'step {name} keeping_errors {shlex.join(words)}; step {name}.errors echo "$errors"\n'
            for name, words in commands.items()
        )
        try:
            replies = run_steps(self.prefix, script, PATIENCE_SECONDS)
            return {name: Answer(*replies[name], replies[f"{name}.errors"][1]) for name in commands}
        except EngineError as error:
            raise RunError(f"cannot run Slurm's commands {self.where}: {error}") from None

    @property
    def where(self) -> str:
        return f"through {shlex.join(self.prefix)}" if self.prefix else "on this machine"
