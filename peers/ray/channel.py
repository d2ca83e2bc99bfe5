"""The project's one kind of socket, which costs a small fraction of a call through Ray.

A channel carries whole messages of bytes, each preceded by its length. Both ends prove that they
know a key before anything else is read. Each caller is checked in a thread of its own, so a caller
that says nothing holds up nobody. Nothing here unpickles what it receives.
"""

import os
import socket
import struct
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import answer_challenge, deliver_challenge, wait
from pathlib import Path
from threading import Thread
from typing import Any, Self

CONNECT_SECONDS = 10.0
LENGTH = struct.Struct("!Q")
Endpoint = Path | tuple[str, int]  # a Unix socket, or a host and a port
_LOOK_EVERY_SECONDS = 0.005


class Channel:
    """One connection. Once it has ended, reads and writes raise EOFError or OSError."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self._posting: Thread | None = None
        if connected.family != socket.AF_UNIX:
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def send_bytes(self, message: bytes) -> None:
        self.socket.sendall(framed(message))

    def post_bytes(self, message: bytes) -> None:
        """Sends a message without waiting for the other end to read it.

        Two ends that both send before they read would otherwise wait for each other for ever. Call
        `flush` before closing the channel.
        """
        self.flush()
        unsent = framed(message)
        self.socket.setblocking(False)
        try:
            unsent = unsent[self.socket.send(unsent) :]
        except BlockingIOError:
            pass
        finally:
            self.socket.setblocking(True)
        if unsent:
            self._posting = Thread(target=self._send_rest, args=(unsent,), daemon=True)
            self._posting.start()

    def flush(self) -> None:
        """Waits until the message that was last posted has been sent."""
        if self._posting:
            self._posting.join()
            self._posting = None

    def poll(self, seconds: float) -> None:
        """Waits up to this long for a message without sleeping, but lets other processes run."""
        give_up = time.monotonic() + seconds
        while not wait([self.socket], timeout=0) and time.monotonic() < give_up:
            if sys.platform != "win32":
                os.sched_yield()

    def recv_bytes(self, most: int | None = None) -> bytes:
        (length,) = LENGTH.unpack(self._read(LENGTH.size))
        if most and length > most:
            raise ConnectionError("the message is too long")
        return self._read(length)

    def serve(self, answer: Callable[[bytes], bytes]) -> None:
        """Answers requests until the channel ends.

        An error in `answer` is raised from this method, and is not sent to the other end.
        """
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
        """Makes every read and write fail, now and later. Any thread may call this."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send_rest(self, unsent: bytes) -> None:
        with suppress(OSError):  # The next read or write meets the error too.
            self.socket.sendall(unsent)

    def _read(self, length: int) -> bytes:
        parts = []
        while length:
            parts.append(part := self.socket.recv(min(length, 2**20)))
            if not part:
                raise EOFError
            length -= len(part)
        return b"".join(parts)


def framed(message: bytes) -> bytes:
    return LENGTH.pack(len(message)) + message


def listen(endpoint: Endpoint) -> socket.socket:
    """Opens a listener. Port 0 means any free port, and an old Unix socket is replaced."""
    if isinstance(endpoint, Path):
        endpoint.unlink(missing_ok=True)
    family, address = _family_and_address(endpoint)
    return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)


def admit(listener: socket.socket, key: bytes, welcome: Callable[[Channel], object]) -> None:
    """Waits for one caller. If it knows the key, `welcome` is called in a thread of its own."""

    def check(caller: socket.socket) -> None:
        with suppress(OSError):
            caller.settimeout(CONNECT_SECONDS)
            welcome(_prove(caller, key, deliver_challenge, answer_challenge))

    with suppress(OSError):
        Thread(target=check, args=(listener.accept()[0],), daemon=True).start()


def accept(listener: socket.socket, key: bytes, count: int) -> list[Channel]:
    """Returns the first `count` callers that know the key, and closes the listener."""
    trusted, began = list[Channel](), time.monotonic()
    with listener:
        listener.settimeout(_LOOK_EVERY_SECONDS)
        while len(trusted) < count:
            if time.monotonic() > began + CONNECT_SECONDS * (1 + len(trusted)):
                raise TimeoutError("nobody with the key has called")
            admit(listener, key, trusted.append)
    return trusted[:count]


def connect(endpoint: Endpoint, key: bytes, seconds: float = CONNECT_SECONDS) -> Channel:
    """Opens a channel. Raises TimeoutError if the other end is there but says nothing."""
    family, address = _family_and_address(endpoint)
    with socket.socket(family) as callee:
        callee.settimeout(seconds)
        try:
            callee.connect(address)
        except BlockingIOError:
            raise TimeoutError("too many callers are waiting") from None
        return _prove(callee.dup(), key, answer_challenge, deliver_challenge)


def _prove(other: socket.socket, key: bytes, *challenges: Callable[[Any, bytes], None]) -> Channel:
    try:
        channel = Channel(other)
        for challenge in challenges:
            challenge(channel, key)
    except (AuthenticationError, AssertionError, EOFError, OSError) as error:
        other.close()
        if isinstance(error, TimeoutError):
            raise
        raise ConnectionError("the other end did not prove that it knows the key") from error
    other.settimeout(None)
    return channel


def _family_and_address(endpoint: Endpoint) -> tuple[int, Any]:
    if isinstance(endpoint, Path):
        return socket.AF_UNIX, str(endpoint)
    return socket.AF_INET6 if ":" in endpoint[0] else socket.AF_INET, endpoint
