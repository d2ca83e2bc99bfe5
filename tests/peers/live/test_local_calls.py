"""Calls over Unix sockets, with no Ray."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.grid.local_calls import LocalCallee, answer_local_calls


class Peer:
    def __init__(self):
        self.is_called, self.may_answer = asyncio.Event(), asyncio.Event()

    async def echo(self, value):
        return value

    async def linger(self):
        self.is_called.set()
        await self.may_answer.wait()
        return "late"

    async def die(self):
        raise asyncio.CancelledError


@pytest.fixture
async def pair():
    with TemporaryDirectory() as folder:  # whose path is short enough
        await answer_local_calls(path := Path(folder, "peer"), peer := Peer())
        yield (callee := LocalCallee(path)), peer
        callee.close()


async def test_a_slow_call_holds_up_no_other_and_leaves_no_answer_behind(pair):
    callee, peer = pair
    slow = asyncio.create_task(callee.call("linger"))
    await peer.is_called.wait()
    assert await callee.call("echo", large := bytes(10**7)) == large
    slow.cancel(), peer.may_answer.set()
    await asyncio.wait([slow])
    assert await asyncio.gather(*(callee.call("echo", n) for n in range(3))) == [0, 1, 2]


async def test_an_error_is_told_from_a_peer_that_is_gone(pair):
    with pytest.raises(EngineError, match="TypeError"):
        await pair[0].call("echo")
    with pytest.raises(ConnectionError):
        await pair[0].call("die")
    with pytest.raises(FileNotFoundError):
        await LocalCallee(Path("/absent")).call("echo", 1)
