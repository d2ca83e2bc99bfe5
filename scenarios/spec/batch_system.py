"""How a site of a live grid reaches its cluster. docs/real-jobs/slurm.md explains the keys."""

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
    """To whom a partition is open. An empty list allows all."""

    open: bool = True
    preemptible: bool = False
    allow_accounts: list[str] = Field(default_factory=list)
    deny_accounts: list[str] = Field(default_factory=list)
    allow_qos: list[str] = Field(default_factory=list)
    deny_qos: list[str] = Field(default_factory=list)


class BatchSystemTable(Table):
    prefix: list[_Word] = Field(default_factory=list)
    workdir: _Word = ".peergrid-jobs"
    options: Annotated[
        list[Annotated[_Word, AfterValidator(_of_one_cluster)]], AfterValidator(_readable)
    ] = Field(default_factory=list)
    map: dict[Annotated[str, AfterValidator(_a_kind)], dict[_Word, _Word]] = Field(
        default_factory=dict
    )
    access: dict[str, AccessTable] = Field(default_factory=dict)
    max_queued: Several = 50
    poll: Period = 10
