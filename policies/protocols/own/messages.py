"""The messages of users' protocols. They are dataclasses, and travel as msgpack.

The sender packs and checks each message, even if the receiver is in the same process. So sites
never share an object, and a message that cannot travel fails in the same way on every engine.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from numbers import Integral, Real
from reprlib import repr as short_repr
from typing import Any, TypeVar

from msgspec import MsgspecError, ValidationError, msgpack

from peergrid.policies.protocols.message import Message, snake_case
from .code import UsageError

Method = TypeVar("Method", bound=Callable[..., Any])
_CANNOT_PACK = (TypeError, ValueError, OverflowError, RecursionError, MsgspecError)
_DEEPEST_NAMED = 8  # An error names at most this many levels of the path to a field.


class UserMessage(Message, frozen=True, tag="letter"):
    """A user's message in packed form. `own_kind` is its class's name in snake case."""

    own_kind: str  # type: ignore[misc]
    content: bytes


@dataclass
class News:
    """The message that `site.tell` sends."""

    news: Any


def on(kind: type) -> Callable[[Method], Method]:
    """Mark a method as the handler of a class of message. It is called with (sender, message)."""
    if not (isinstance(kind, type) and is_dataclass(kind)):
        raise TypeError(f"peergrid.on takes a message's class, which needs @dataclass: {kind!r}")

    def mark(method: Method) -> Method:
        method.handles = (*getattr(method, "handles", ()), kind)  # type: ignore[attr-defined]
        return method

    return mark


def handlers_of(role: type) -> dict[str, tuple[type, str]]:
    """Map the `own_kind` of each message that a class handles to (message class, method name)."""
    return {
        snake_case(kind.__name__): (kind, name)
        for base in reversed(role.__mro__)
        for name, method in vars(base).items()
        if callable(method)
        for kind in getattr(method, "handles", ())
    }


def encode_message(message: object) -> UserMessage:
    """Pack a user's message, and check that it can be unpacked as its types say."""
    kind = type(message)
    if not is_dataclass(kind):
        raise UsageError(f"sent {short_repr(message)}: a message is an instance of a dataclass")
    try:
        content = _pack(message)
    except _CANNOT_PACK:
        path, value = _unpackable_part(kind.__name__, message, _DEEPEST_NAMED)
        what = f"{type(value).__name__} in {path}"
        raise UsageError(f"sent a message that cannot be encoded: the {what}") from None
    try:
        msgpack.decode(content, type=kind)
    except (ValidationError, TypeError, NameError) as error:
        problem = str(error).replace("`$", f"`{kind.__name__}")
        raise UsageError(f"sent a {kind.__name__} that does not fit its types: {problem}") from None
    return UserMessage(snake_case(kind.__name__), content)


def plain_number(value: object) -> int | float:
    """Turn a number that msgpack does not know, such as one of numpy's, into an int or a float."""
    if not isinstance(value, Real):
        raise TypeError(f"the {type(value).__name__} is not plain data")
    return int(value) if isinstance(value, Integral) else float(value)


_pack = msgpack.Encoder(enc_hook=plain_number).encode


def _unpackable_part(path: str, value: object, depth: int) -> tuple[str, object]:
    """The path and value of the innermost part of a message that cannot be packed."""
    for step, part in _parts(value) if depth else ():
        try:
            _pack(part)
        except _CANNOT_PACK:
            return _unpackable_part(path + step, part, depth - 1)
    return path, value


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if is_dataclass(type(value)):
        yield from ((f".{field.name}", getattr(value, field.name)) for field in fields(value))
    elif isinstance(value, Mapping):
        yield from ((f"[{short_repr(key)}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", part) for index, part in enumerate(value))
