"""Finds the instance of a user's class inside a peer, for a test or a stepped run to inspect."""

from typing import Any, cast

from peergrid.peers.peer import Peer, ServicePeer
from peergrid.peers.site.site import Site
from peergrid.policies.protocols.interface import Layer
from peergrid.policies.protocols.own.adapter import ProtocolAdapter, ServiceAdapter
from peergrid.scenarios.errors import InputError


def instance_in(peer: Peer | None, name: str) -> Any:
    """Return the user's own object that the peer runs as its protocol or service.

    If the peer runs a built-in protocol or service, that object is returned.
    """
    if peer is None:
        raise InputError(f"{name} is down, and has no instance until it starts")
    role: object = peer.protocol if isinstance(peer, Site) else cast(ServicePeer, peer).service
    while isinstance(role, Layer):
        role = role.inner
    if isinstance(role, ProtocolAdapter | ServiceAdapter):
        return role.instance.own
    return role
