"""How a site of a live grid reaches its cluster. docs/slurm.md explains the keys."""

from typing import Annotated

from pydantic import AfterValidator, Field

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


class BatchSystemTable(Table):
    prefix: list[_Word] = Field(default_factory=list)
    workdir: _Word = ".peergrid-jobs"
    options: list[Annotated[_Word, AfterValidator(_of_one_cluster)]] = Field(default_factory=list)
    max_queued: Several = 50
    poll: Period = 10
