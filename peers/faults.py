"""A fault as hosts apply it: a kind, a span of time, and the peers that it hits."""

from msgspec import Struct

from peergrid.policies.model.timebase import NEVER


class Fault(Struct, frozen=True):
    kind: str  # kill, pause, nodes, jobs, clock; cancel, drain, leave; or one of those below
    start: int
    end: int = NEVER
    peers: tuple[int, ...] = ()  # for loss, none means all
    keep_jobs: bool = False
    after_save: bool = False  # a kill waits for a moment between saving and sending
    one_way: bool = False  # a partition loses only what its peers send
    rate: float = 1.0
    duplicates: float = 0.0
    delay: int = 0
    nodes: int = 0
    named: tuple[int, ...] = ()  # which ones, where nodes are named
    hang: bool = False
    is_torn: bool = False  # a disk loses only the last write of each journal
    offset: int = 0
    drift: float = 0.0


MESSAGE_FAULTS = ("partition", "loss")
# These hit the Ray node of a site, and so the copies that it keeps of other sites' journals too.
NODE_KILL, NODE_PARTITION, DISK = NODE_FAULTS = ("kill of node", "partition of node", "disk")
