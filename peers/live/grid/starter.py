"""Runs in a process of its own: starts or joins Ray, starts the gateway there, and exits."""

import sys
from contextlib import ExitStack
from pathlib import Path

from msgspec import json

from peergrid.peers.engines.launcher import ray_session, start_lasting
from peergrid.peers.live.client import Address


def start() -> None:
    address = json.decode(sys.stdin.buffer.read(), type=Address)
    with ExitStack() as stack:
        if address.cluster:
            stack.enter_context(ray_session(address.cluster))
        else:
            start_lasting(Path(address.home))
        from . import gateway  # which loads Ray, so only now

        gateway.start(address)
