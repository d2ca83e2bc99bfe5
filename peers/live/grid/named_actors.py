"""Calls a live grid's actors by their names, each call with a time limit.

An actor that fails or does not answer gives an error in place of its answer, and raises nothing. So
one lost site does not hide the answers of the others.
"""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from peergrid.peers.live.requests import NoAnswer, SiteMoving
from peergrid.peers.outcome import EngineError
from peergrid.peers.ray.head_store import within

AGAIN_SECONDS = 0.2
END_SECONDS = 15
_GONE: Any = NoAnswer("its node is lost, or lacks peergrid")


class NamedActors:
    """The actors of this Ray namespace. Their handles are cached until a call fails."""

    def __init__(self) -> None:
        self._handles: dict[str, Any] = {}

    def ask(self, names: Sequence[str], seconds: float, method: str, *arguments: Any) -> list[Any]:
        """Calls a method of all these actors at once, and returns each one's answer or error."""
        give_up = time.monotonic() + seconds
        calls = [self._call(name, give_up, method, *arguments) for name in names]
        return [self._answer(*pair, give_up) for pair in zip(names, calls, strict=True)]

    def ask_patiently(self, names: Sequence[str], seconds: float, *request: Any) -> list[Any]:
        """Does as `ask` does, but also waits for an actor that is moving to another node."""
        give_up, answers = time.monotonic() + seconds, dict.fromkeys(names, _GONE)
        while gone := [name for name in names if answers[name] is _GONE]:
            answers.update(
                zip(gone, self.ask(gone, give_up - time.monotonic(), *request), strict=True)
            )
            if time.monotonic() + AGAIN_SECONDS > give_up:
                break
            if _GONE in answers.values():
                time.sleep(AGAIN_SECONDS)
        return [answers[name] for name in names]

    def end(self, names: Collection[str]) -> None:
        """Kills these actors, and waits for their names to be free."""
        for name in names:
            self._handles.pop(name, None)
            with suppress(ValueError):
                ray.kill(ray.get_actor(name))
        give_up = time.monotonic() + END_SECONDS
        while set(names) & self.names() and time.monotonic() < give_up:
            time.sleep(0.05)

    @staticmethod
    def names() -> set[str]:
        return set(ray.util.list_named_actors())

    def _call(self, name: str, give_up: float, method: str, *arguments: object) -> Any:
        if not (handle := self._handles.get(name)):
            try:
                seconds = max(AGAIN_SECONDS, give_up - time.monotonic())
                handle = self._handles[name] = within(seconds, ray.get_actor, name)
            except (ValueError, TimeoutError, RayError):
                return None
        return getattr(handle, method).remote(*arguments)

    def _answer(self, name: str, call: Any, give_up: float) -> Any:
        try:
            return ray.get(call, timeout=max(0.01, give_up - time.monotonic())) if call else _GONE
        except GetTimeoutError:
            return NoAnswer("it does not answer")
        except RayTaskError as error:
            if not isinstance(cause := error.cause, SiteMoving):
                return cause if isinstance(cause, EngineError) else EngineError(str(cause))
        except RayError:
            pass
        self._handles.pop(name, None)
        return _GONE
