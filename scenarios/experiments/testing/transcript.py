"""Turns records and messages into the events that a test reads.

An event names peers and gives times in seconds. It leaves out internal fields, so that users' tests
do not come to depend on them.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from struct import pack, unpack
from typing import Any

from msgspec import msgpack, structs

from peergrid.peers import records as r
from peergrid.peers.grid import Grid
from peergrid.policies.model import job as model
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.protocols.message import Message, snake_case
from peergrid.policies.protocols.own.code import SERVICE_PREFIX
from peergrid.policies.protocols.own.messages import UserMessage, handlers_of
from peergrid.policies.protocols.own.views import Job
from peergrid.policies.protocols.quote import Quote
from .run import SentMessage

_PEERS = ("runner", "bidder", "site")
_TIMES = ("response", "took", "kept", "deadline", "start")
_LEFT_OUT = ("fatal_losses", "blocked", "is_unplanned", "is_mid_step")


@dataclass(frozen=True)
class Event:
    """A record that a peer saved, or a message that it sent.

    `time` is in seconds, `site` is the peer's name, and `kind` is a name such as "started".
    `fields` holds the details by name, with a job as its id.

    A message also has `to`, which names its receiver, the `message` itself, and `is_lost`, which
    says whether it never arrives. As text, an event is one line of a transcript.
    """

    time: float
    site: str
    kind: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    to: str | None = None
    message: object = None
    is_lost: bool = False

    def __str__(self) -> str:
        words = [f"{self.time:.6f}".rstrip("0").removesuffix("."), self.site]
        words += [self.kind] if self.to is None else ["->", self.to, self.kind]
        words += [f"{name}={_shown(value)}" for name, value in self.fields.items()]
        if self.is_lost:
            words.append("(lost)")
        return " ".join(words)

    def has(self, wanted: Mapping[str, object]) -> bool:
        """Whether the event has all these values, as its `time`, `site` or `to`, or as fields."""
        known = {"time": self.time, "site": self.site, "to": self.to}
        return all(
            any(name in values and values[name] == value for values in (known, self.fields))
            for name, value in wanted.items()
        )


def _shown(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


class Transcriber:
    """Makes the events of one grid, and knows which kinds of event it can have."""

    def __init__(self, grid: Grid, protocol: type | None) -> None:
        self.names = [name.removeprefix(SERVICE_PREFIX) for name in grid.names]
        self._metrics = {r.metric_id(name): name for name in grid.metrics}
        code = grid.own("policy", grid.settings.policy)
        # Peers run a copy of the user's class. The original class comes last here, so its message
        # types replace the copy's. A decoded message then equals a message that the test made.
        self._own = {
            tag: kind
            for own in filter(None, (code.target if code else None, protocol))
            for role in (own, *getattr(own, "services", {}).values())
            for tag, (kind, _) in handlers_of(role).items()
        }
        self.messages = {str(kind.__struct_config__.tag) for kind in Message.__subclasses__()}
        self.messages |= {kind.__name__ for kind in self._own.values()}
        self.kinds = self.messages | {snake_case(kind.__name__) for kind in r.TYPES.values()}

    def record(self, row: r.Row) -> Event:
        record, fields = r.record_in(row), dict[str, Any]()
        for name, value in structs.asdict(record).items():
            if name in _PEERS:
                fields[name] = None if value == r.NOBODY else self.names[value]
            elif name not in _LEFT_OUT:
                fields[name] = value / SECOND if name in _TIMES else _plain(value)
        if isinstance(record, r.Measured):
            [value] = unpack("d", pack("q", record.bits))
            fields = {"metric": self._metrics[record.metric], "value": value}
        kind = snake_case(type(record).__name__)
        return Event(row[0] / SECOND, self.names[row[2]], kind, fields)

    def message(self, sent: SentMessage) -> Event:
        raw = sent.message
        message: object = raw
        if not isinstance(raw, UserMessage):
            kind, fields = str(raw.__struct_config__.tag), _main_fields(raw)
        elif own := self._own.get(raw.own_kind):
            message = msgpack.decode(raw.content, type=own)
            kind = own.__name__
            fields = {f.name: _plain(getattr(message, f.name)) for f in dataclasses.fields(own)}
        else:  # No method handles this message, which will be an error when it arrives.
            kind, fields = raw.own_kind, msgpack.decode(raw.content)
        sender, receiver = self.names[sent.sender], self.names[sent.receiver]
        time = sent.time / SECOND
        return Event(time, sender, kind, fields, receiver, message, is_lost=not sent.copies)


def _main_fields(message: Message) -> dict[str, Any]:
    """The fields of a built-in message that a test may rely on. The rest are internal."""
    fields: dict[str, Any] = {}
    for name, value in structs.asdict(message).items():
        if isinstance(value, Quote):
            fields |= {"wait": value.wait / SECOND, "response": value.response / SECOND}
        elif name in ("job", "attempt") or isinstance(value, Enum):
            fields[name] = _plain(value)
    return fields


def _plain(value: object) -> object:
    if isinstance(value, model.Job | Job):
        return value.id
    return value.name.lower() if isinstance(value, Enum) else value
