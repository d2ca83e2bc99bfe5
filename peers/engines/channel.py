"""A socket from the driver to one actor, which costs a small fraction of a call through Ray.

Both ends prove that they know the key before anything else is read, and then only bytes pass:
nothing is unpickled. The port is open only until the driver has connected. Each caller is checked
in a thread of its own, so one that says nothing holds up nobody.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, answer_challenge, deliver_challenge
from threading import Thread, Timer

CONNECT_SECONDS = 10.0
_LOOK_EVERY_SECONDS = 0.005


class Channel(Connection):
    def __init__(self, connected: socket.socket) -> None:
        super().__init__(connected.dup().detach())
        self._socket = connected
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def serve(self, answer: Callable[[bytes], bytes]) -> None:
        """Returns when the channel ends. Errors of `answer` pass, whatever their type."""
        reply = None
        while True:
            try:
                if reply is not None:
                    self.send_bytes(reply)
                request = self.recv_bytes()
            except (EOFError, OSError):
                return
            reply = answer(request)

    def cut(self) -> None:
        """From any thread: whoever reads or writes, now or later, gets an error."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        super().close()


def listen(address: str) -> socket.socket:
    """On a free port of that address alone."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    return socket.create_server((address, 0), family=family)


def accept(listener: socket.socket, key: bytes) -> Channel:
    """The first caller that knows the key. This closes the listener."""
    trusted: list[Channel] = []

    def check(caller: socket.socket) -> None:
        with suppress(OSError):
            trusted.append(_shake_hands(caller, key, deliver_challenge, answer_challenge))

    give_up = time.monotonic() + CONNECT_SECONDS
    with listener:
        listener.settimeout(_LOOK_EVERY_SECONDS)
        while not trusted:
            if time.monotonic() > give_up:
                raise TimeoutError("nobody with the key has called")
            with suppress(OSError):
                Thread(target=check, args=(listener.accept()[0],), daemon=True).start()
    return trusted[0]


def connect(address: str, port: int, key: bytes) -> Channel:
    callee = socket.create_connection((address, port), CONNECT_SECONDS)
    return _shake_hands(callee, key, answer_challenge, deliver_challenge)


def _shake_hands(
    other: socket.socket, key: bytes, *challenges: Callable[[Connection, bytes], None]
) -> Channel:
    """As `Listener` and `Client` do, which would wait for ever."""
    channel = Channel(other)
    deadline = Timer(CONNECT_SECONDS, channel.cut)
    deadline.start()
    try:
        for challenge in challenges:
            challenge(channel, key)
    except (AuthenticationError, AssertionError, EOFError, OSError) as error:
        channel.close()
        raise ConnectionError("the other end did not prove that it knows the key") from error
    finally:
        deadline.cancel()
    return channel
