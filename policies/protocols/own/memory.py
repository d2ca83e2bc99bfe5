"""What a peer keeps across restarts for a user's code.

That is the state that the user saves, and the grid's members as the code last heard of them. The
two are packed one after the other. The second is left out unless the code listens for members.
"""

from typing import Any, NamedTuple

import msgpack

from peergrid.policies.protocols.interface import PeerView
from .messages import plain_number


class Memory(NamedTuple):
    """The contents of a peer's `saved_state`."""

    state: Any = None
    # This has the number of sites that the grid had, and then the sites that were absent from it.
    members: list[int] | None = None

    @classmethod
    def of(cls, peer: PeerView) -> "Memory":
        unpacker = msgpack.Unpacker(strict_map_key=False, max_buffer_size=0)
        unpacker.feed(peer.saved_state or b"")
        return cls(*unpacker)

    def save(self, peer: PeerView) -> None:
        """Save this, after checking that it can be read back."""
        packed = msgpack.packb(self.state, default=plain_number)
        msgpack.unpackb(packed, strict_map_key=False)
        peer.save_state(packed + msgpack.packb(self.members) if self.members else packed)


def changes_of_members(site: PeerView) -> tuple[list[int], list[int]]:
    """Return the sites that have joined and those that have left, since the last call at a site.

    A change of members restarts every peer, and a site may be down meanwhile. So the members are
    saved. A site's first call returns no changes.
    """
    memory, topology = Memory.of(site), site.topology
    if memory.members == (members := [topology.sites, *sorted(topology.left)]):
        return [], []
    memory._replace(members=members).save(site)
    before, after = (set(range(n)) - set(gone) for n, *gone in (memory.members or members, members))
    near = {n for n in range(topology.sites) if topology.island(n) == topology.island(site.id)}
    near.remove(site.id)
    return sorted((after - before) & near), sorted((before - after) & near)
