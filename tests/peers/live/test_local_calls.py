"""Calls over Unix sockets, with no Ray."""

import asyncio
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Timer

import pytest

from peergrid.peers.live.grid.calls import answer_calls, call
from peergrid.peers.live.grid.links import LocalCallee, answer_local_calls
from peergrid.peers.live.requests import InvalidSubmission
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray import channel

KEY = b"the key"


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


class Gateway:
    def __init__(self):
        self.may_answer = Event()

    def linger(self):
        self.may_answer.wait()
        return "late"

    def refuse(self):
        raise InvalidSubmission("too wide")


@pytest.fixture
def path():
    with TemporaryDirectory() as folder:  # whose path is short enough
        yield Path(folder, "callee")


@pytest.fixture
async def pair(path):
    answer_local_calls(path, KEY, peer := Peer())
    yield (callee := LocalCallee(path, KEY)), peer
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
        await LocalCallee(Path("/absent"), KEY).call("echo", 1)


async def test_a_peer_answers_only_those_who_know_the_key(pair, path):
    with pytest.raises(ConnectionError, match="knows the key"):
        await LocalCallee(path, b"another run's key").call("echo", 1)
    assert await asyncio.to_thread(call, path, KEY, 60, "echo", 1) == 1


def test_an_answer_may_outlast_the_callers_patience_and_an_error_keeps_its_type(path):
    answer_calls(path, KEY, gateway := Gateway())
    with pytest.raises(InvalidSubmission, match="too wide"):
        call(path, KEY, 60, "refuse")
    Timer(0.7, gateway.may_answer.set).start()
    assert call(path, KEY, 0.5, "linger") == "late"


def test_a_callee_that_hangs_is_told_from_a_dead_one_however_many_wait_for_it(path):
    with channel.listen(path) as hanging:
        hanging.listen(1)
        for _ in range(4):
            with pytest.raises(TimeoutError):
                call(path, KEY, 0.01, "linger")
    with pytest.raises(ConnectionRefusedError):
        call(path, KEY, 0.01, "linger")
