"""A short-lived process that starts or joins Ray, starts the gateway there, and exits.

On a private Ray it also starts `guard.py`, which keeps running. If Ray dies, the guard runs this
process again, and this process then starts the sites too.
"""

import subprocess
import sys
from contextlib import ExitStack

from msgspec import json

from peergrid.peers.live.requests import Address
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.launcher import ray_session, start_lasting
from .run import RAY_PROCESSES, Run, command_for


def main() -> None:
    """Starts the run whose `Address` comes on standard input."""
    address = json.decode(request := sys.stdin.buffer.read(), type=Address)
    run = Run(address)
    try:
        _start(run, request)
    except EngineError as error:
        run.refusal.write_text(str(error), encoding="utf-8")
        sys.exit(1)


def _start(run: Run, request: bytes) -> None:
    address = run.address
    is_restart = run.saved_layout.exists()
    with ExitStack() as stack:
        if address.cluster:
            stack.enter_context(ray_session(address.cluster))
        else:
            for name, pid in zip(RAY_PROCESSES, start_lasting(run.folder), strict=True):
                run.announce(name, pid)
            # Ray's agents outlive a raylet that is killed. They cannot be found by their tag,
            # because setting their process title overwrites their environment. So their ids are
            # noted here.
            for raylet in run.living("raylet"):
                for child in raylet.children():
                    run.announce(f"ray-{child.pid}", child.pid)
        from . import gateway  # This uses Ray, which the launcher must check first.

        gateway.start(address, is_restart)
    if not (address.cluster or is_restart):
        guard = subprocess.Popen(command_for("guard"), stdin=subprocess.PIPE)
        assert guard.stdin
        with guard.stdin:
            guard.stdin.write(request)
