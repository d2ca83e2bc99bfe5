"""The keys that say how a site of a live grid reaches its Slurm cluster.

Their values become words of commands, so they are checked here, before any command is run.
"""

from typing import Annotated

from pydantic import AfterValidator, Field

from peergrid.policies.model.sbatch.naming import KINDS
from peergrid.policies.model.sbatch.options import read_options
from .fields import Period, Several, Table


def _printable(word: str) -> str:
    if not word.isprintable():
        raise ValueError("use visible characters")
    return word


def _of_one_cluster(option: str) -> str:
    if option.startswith(("-M", "--clusters")):
        raise ValueError('all commands need it: end the prefix with "env", "SLURM_CLUSTERS=NAME"')
    return option


_Word = Annotated[str, Field(min_length=1), AfterValidator(_printable)]


def _readable(options: list[str]) -> list[str]:
    list(read_options(options))
    return options


def _a_kind(kind: str) -> str:
    if kind not in KINDS:
        raise ValueError(f"write one of {', '.join(KINDS)}")
    return kind


class AccessTable(Table):
    """Who may use a partition of a Slurm cluster."""

    open: bool = True
    """Whether you may use the partition at all."""
    preemptible: bool = False
    """Whether its jobs can be preempted. A job that names no partition is not sent to a preemptible
    partition, unless the default partition is preemptible too."""
    allow_accounts: list[str] = Field(default_factory=list)
    """The accounts that may use it. An empty list allows all."""
    deny_accounts: list[str] = Field(default_factory=list)
    """The accounts that may not use it."""
    allow_qos: list[str] = Field(default_factory=list)
    """The QOS that may be used in it. An empty list allows all."""
    deny_qos: list[str] = Field(default_factory=list)
    """The QOS that may not be used in it."""


class BatchSystemTable(Table):
    """How a site of a live grid reaches its Slurm cluster. See docs/real-jobs/slurm.md."""

    prefix: list[_Word] = Field(default_factory=list)
    """The words that are put before `bash` to reach the cluster, such as `["ssh", "login1"]`. They
    must pass standard input on, and ask for no password. By default, Slurm's commands run on this
    machine."""
    workdir: _Word = ".peergrid-jobs"
    """A folder that the login node and the compute nodes share. A relative path starts from your
    home directory on the cluster. Variables are not expanded."""
    options: Annotated[
        list[Annotated[_Word, AfterValidator(_of_one_cluster)]], AfterValidator(_readable)
    ] = Field(default_factory=list)
    """Options for every `sbatch`, such as `["--account=lab"]`. An option that the job states
    overrides them."""
    map: dict[Annotated[str, AfterValidator(_a_kind)], dict[_Word, _Word]] = Field(
        default_factory=dict
    )
    """Translates the names of accounts, partitions and other things that jobs use at their home
    sites into this cluster's names, as in `{ account = { projA = "xy123" } }`."""
    access: dict[str, AccessTable] = Field(default_factory=dict)
    """Who may use each partition, by the partition's name. By default, this is read from
    `scontrol`."""
    max_queued: Several = 50
    """The most batch jobs that the site keeps waiting in Slurm's queue. Its other jobs wait at the
    site."""
    poll: Period = 10
    """The shortest time between two calls of one kind to Slurm's controller."""
