"""Finds a user's code inside a peer, so that code outside the grid can inspect it."""

from typing import cast

from peergrid.peers.peer import Peer, ServicePeer
from peergrid.peers.site.site import Site
from peergrid.policies.protocols.interface import Layer, Role
from peergrid.policies.protocols.own.adapter import ProtocolAdapter, ServiceAdapter


def innermost(peer: Peer) -> Role:
    """A peer's service, or its protocol without the layers around it."""
    inner: Role = peer.protocol if isinstance(peer, Site) else cast(ServicePeer, peer).service
    while isinstance(inner, Layer):
        inner = inner.inner
    return inner


def adapter_in(peer: Peer | None) -> ProtocolAdapter | ServiceAdapter | None:
    """The adapter that runs a user's class at a peer, if the peer is up and has one."""
    inner = peer and innermost(peer)
    return inner if isinstance(inner, ProtocolAdapter | ServiceAdapter) else None


def role_of(peer: Peer | None) -> str | None:
    """What a site's protocol has set as `self.site.role`. A site that is down has no role."""
    adapter = adapter_in(peer)
    return adapter.handle.role if isinstance(adapter, ProtocolAdapter) else None
