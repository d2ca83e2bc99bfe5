"""Calls by a method's name within one machine: from commands to the gateway, and between peers.

They are pickled, so they go only over channels on Unix sockets, in the run's private folder. A
channel carries one call at a time. A method's error reaches the caller as an EngineError, while
OSError and EOFError mean that the callee is not there, or has died.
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
    """Raises TimeoutError if the callee gives no sign of life for `patience` seconds."""
    with channel.connect(path, key, patience) as callee:
        callee.socket.settimeout(patience)
        callee.send_bytes(pickle.dumps((method, arguments)))
        while not wait([callee.socket], patience):  # an answer may take long, but not a greeting
            channel.connect(path, key, patience).close()
        return unpack_answer(callee.recv_bytes())


def answer_calls(path: Path, key: bytes, callee: object) -> None:
    """Returns at once. The methods are called in a thread for each caller."""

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
