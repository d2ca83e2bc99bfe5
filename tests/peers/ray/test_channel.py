"""The socket between the driver and an actor, without Ray. Every caller here is on loopback."""

import pickle
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from peergrid.peers.ray import channel
from peergrid.peers.ray.stepped_host import InputLog

HERE, KEY = "127.0.0.1", b"the key"


def accept_one(listener):
    return channel.accept(listener, KEY, count=1)[0]


@pytest.fixture
def actor(monkeypatch):
    """Its port, and the future of the channel that it accepts."""
    monkeypatch.setattr(channel, "CONNECT_SECONDS", 60)
    listener = channel.listen((HERE, 0))
    address, port = listener.getsockname()
    assert address == HERE
    with ThreadPoolExecutor() as pool:
        yield port, pool.submit(accept_one, listener)


def assert_the_driver_gets_through(port, accepted):
    with channel.connect((HERE, port), KEY) as driver, accepted.result() as host:
        driver.send_bytes(b"step")
        assert host.recv_bytes() == b"step"


def test_it_stops_listening_once_the_driver_is_in():
    listener = channel.listen((HERE, 0))
    with ThreadPoolExecutor() as pool:
        port = listener.getsockname()[1]
        assert_the_driver_gets_through(port, pool.submit(accept_one, listener))
    assert listener.fileno() == -1


def test_a_wrong_key_is_turned_away(actor):
    with pytest.raises(ConnectionError, match="knows the key"):
        channel.connect((HERE, actor[0]), b"another run's key")
    assert_the_driver_gets_through(*actor)


@pytest.mark.parametrize("words", [b"", b"\0\0", b"GET / HTTP/1.1\r\n\r\n", b"\xff" * 12])
def test_a_stray_connection_holds_up_nobody(actor, words):
    with socket.create_connection((HERE, actor[0])) as stray:
        stray.sendall(words)
        assert stray.recv(1)  # of the challenge, so the stray was first
        assert_the_driver_gets_through(*actor)


def test_what_a_stranger_sends_is_not_unpickled(actor, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "x"), "w")

    with channel.Channel(socket.create_connection((HERE, actor[0]))) as stranger:
        stranger.recv_bytes()
        stranger.send_bytes(pickle.dumps(Touch()))
        with pytest.raises((EOFError, OSError)):
            while True:
                stranger.recv_bytes()
    assert not list(tmp_path.iterdir())
    assert_the_driver_gets_through(*actor)


def test_neither_end_waits_for_ever(monkeypatch):
    monkeypatch.setattr(channel, "CONNECT_SECONDS", 0.05)
    with channel.listen((HERE, 0)) as mute, pytest.raises(TimeoutError):
        channel.connect(mute.getsockname(), KEY, 0.05)
    with pytest.raises(TimeoutError):
        accept_one(channel.listen((HERE, 0)))


def test_a_cut_ends_the_wait_for_an_end_that_says_nothing(actor):
    with channel.connect((HERE, actor[0]), KEY) as driver, actor[1].result():
        with ThreadPoolExecutor() as pool:
            reading = pool.submit(driver.recv_bytes)
            driver.cut()
        assert isinstance(reading.exception(), EOFError)


def test_two_ends_can_both_post_more_than_a_socket_holds_before_they_read(actor):
    large = bytes(range(256)) * 50_000
    with channel.connect((HERE, actor[0]), KEY) as one, actor[1].result() as other:
        one.post_bytes(large)
        other.post_bytes(large[::-1])
        assert (one.recv_bytes(), other.recv_bytes()) == (large[::-1], large)
        one.post_bytes(b"next")
        assert other.recv_bytes() == b"next"


def test_inputs_are_kept_small_and_come_back_in_order():
    requests = [f"until {time} nothing arrives".encode() for time in range(30_000)]
    log = InputLog()
    for request in requests:
        log.add(request)
    shipped = pickle.dumps(log)
    assert list(pickle.loads(shipped)) == requests
    assert len(shipped) < sum(map(len, requests)) / 4
