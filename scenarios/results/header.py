"""What a history says of its run, besides the records."""

from dataclasses import dataclass, field

from .holdings import Promise

FORMAT = 1


@dataclass(frozen=True)
class StoredCap:
    """A cap of a queue, a QOS or an association, as it bears on some jobs."""

    site: int
    text: str
    shared_by: str  # names the running jobs that share it; empty if it is on each job
    most: int
    binds: bool  # or else these jobs only count towards it
    cpus_per_slot: int
    counts_nodes: bool = False  # those that the jobs are on, where nodes are named


@dataclass(frozen=True)
class NodeDetails:
    """What the audit needs of a node type besides its sizes."""

    site: int
    gpu_types: list[str]
    pools: list[tuple[int, list[str]]]  # the GPUs in each, and the types that they answer to
    threads: int = 1
    tallies: list[int] = field(default_factory=list)  # the CPUs that each may count at once


@dataclass(frozen=True)
class Header:
    peers: list[str]
    slots: list[int]  # by site
    jobs: int
    max_replans: int
    end: int
    layers: list[int]  # by site, how many jobs may share a slot in time
    promises: list[Promise] = field(default_factory=list)
    format: int = FORMAT
    # Where nodes are named: the site, and how many in a row have these CPUs, GPUs and memory.
    node_types: list[tuple[int, int, int, int, int]] = field(default_factory=list)
    caps: list[StoredCap] = field(default_factory=list)
    node_details: list[NodeDetails] = field(default_factory=list)  # for each, but in old results
