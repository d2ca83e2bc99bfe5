"""Calls the methods of another process on the same machine, by their names.

Commands use this to call the *gateway*, the process through which they reach the sites.

Calls are pickled, so they go only over Unix sockets in the run's private folder. A channel carries
one call at a time. A method's error reaches the caller as an EngineError, while OSError and
EOFError mean that the callee is not there or has died.

Peers call each other in the same format, but with asyncio. That code is in `links.py`, so that
commands need not load asyncio.
"""

import pickle
from collections.abc import Callable
from multiprocessing.connection import wait
from pathlib import Path
from threading import Thread
from typing import Any

from peergrid.peers.outcome import EngineError
from peergrid.peers.ray import channel
from peergrid.peers.ray.channel import Channel


def call(path: Path, key: bytes, patience: float, method: str, *arguments: object) -> Any:
    """Makes one call. Raises TimeoutError if the callee shows no life for `patience` seconds."""
    with channel.connect(path, key, patience) as callee:
        callee.socket.settimeout(patience)
        callee.send_bytes(pickle.dumps((method, arguments)))
        # An answer may take long. A living callee still accepts a new connection at once, so
        # connecting again shows whether it is alive.
        while not wait([callee.socket], patience):
            channel.connect(path, key, patience).close()
        return unpack_answer(callee.recv_bytes())


def answer_calls(path: Path, key: bytes, callee: object) -> None:
    """Starts answering calls to the callee's methods, in one thread for each caller."""

    def answer(request: bytes) -> bytes:
        try:
            method, arguments = pickle.loads(request)
            return pickle.dumps(getattr(callee, method)(*arguments))
        except Exception as error:
            return pack_error(error)

    def serve(caller: Channel) -> None:
        with caller:
            caller.serve(answer)

    keep_admitting(path, key, serve)


def keep_admitting(path: Path, key: bytes, welcome: Callable[[Channel], object]) -> None:
    """Listens in a thread, and passes each caller that knows the key to `welcome`."""

    def admit_all() -> None:
        while True:
            channel.admit(listener, key, welcome)

    listener = channel.listen(path)
    Thread(target=admit_all, daemon=True).start()


def pack_error(error: Exception) -> bytes:
    return pickle.dumps(error if isinstance(error, EngineError) else EngineError(repr(error)))


def unpack_answer(answer: bytes) -> Any:
    if isinstance(result := pickle.loads(answer), EngineError):
        raise result
    return result
