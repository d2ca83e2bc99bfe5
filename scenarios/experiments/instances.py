"""Finds the instance of a user's class inside a peer, for a test or a stepped run to inspect."""

from typing import Any

from peergrid.peers.peer import Peer
from peergrid.peers.simulation.adapters import adapter_in, innermost
from peergrid.scenarios.errors import InputError


def instance_in(peer: Peer | None, name: str) -> Any:
    """Return the user's own object that the peer runs as its protocol or service.

    If the peer runs a built-in protocol or service, that object is returned.
    """
    if peer is None:
        raise InputError(f"{name} is down, and has no instance until it starts")
    return adapter.instance.own if (adapter := adapter_in(peer)) else innermost(peer)
