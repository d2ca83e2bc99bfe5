"""Records and messages as a test reads them: names for peers, and seconds for times."""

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
from peergrid.policies.protocols.own.messages import Letter, handlers_of
from peergrid.policies.protocols.own.views import Job
from peergrid.policies.protocols.quote import Quote
from .run import Sending

_PEERS = ("runner", "bidder", "site")
_TIMES = ("response", "took", "kept", "deadline")
_LEFT_OUT = ("fatal_losses", "blocked", "is_unplanned", "is_mid_step")


@dataclass(frozen=True)
class Happening:
    """`peergrid.testing.Event`: a record that a peer saved, or a message that it sent."""

    time: float
    site: str
    kind: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    to: str | None = None  # this and the rest are for messages
    message: object = None
    is_lost: bool = False

    def __str__(self) -> str:
        words = [f"{self.time:.6f}".rstrip("0").removesuffix("."), self.site]
        words += [self.kind] if self.to is None else ["->", self.to, self.kind]
        words += [f"{name}={_shown(value)}" for name, value in self.fields.items()]
        return " ".join(words + ["(lost)"] * self.is_lost)

    def has(self, wanted: Mapping[str, object]) -> bool:
        known = {"time": self.time, "site": self.site, "to": self.to}
        return all(
            any(name in values and values[name] == value for values in (known, self.fields))
            for name, value in wanted.items()
        )


def _shown(value: object) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


class Transcriber:
    def __init__(self, grid: Grid, protocol: type | None) -> None:
        """Peers have copies of a class. With the original, its messages equal a test's own."""
        self.names = [name.removeprefix(SERVICE_PREFIX) for name in grid.names]
        self._metrics = {r.metric_id(name): name for name in grid.metrics}
        code = grid.own("policy", grid.settings.policy)
        self._own = {
            tag: kind
            for own in filter(None, (code.target if code else None, protocol))
            for role in (own, *getattr(own, "services", {}).values())
            for tag, (kind, _) in handlers_of(role).items()
        }
        self.messages = {str(kind.__struct_config__.tag) for kind in Message.__subclasses__()}
        self.messages |= {kind.__name__ for kind in self._own.values()}
        self.kinds = self.messages | {snake_case(kind.__name__) for kind in r.TYPES.values()}

    def record(self, row: r.Row) -> Happening:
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
        return Happening(row[0] / SECOND, self.names[row[2]], kind, fields)

    def message(self, sending: Sending) -> Happening:
        sent = sending.message
        message: object = sent
        if not isinstance(sent, Letter):
            kind, fields = str(sent.__struct_config__.tag), _main_fields(sent)
        elif own := self._own.get(sent.own_kind):
            message = msgpack.decode(sent.content, type=own)
            kind = own.__name__
            fields = {f.name: _plain(getattr(message, f.name)) for f in dataclasses.fields(own)}
        else:  # no method handles it, which is an error once it arrives
            kind, fields = sent.own_kind, msgpack.decode(sent.content)
        sender, receiver = self.names[sending.sender], self.names[sending.receiver]
        time = sending.time / SECOND
        return Happening(time, sender, kind, fields, receiver, message, not sending.copies)


def _main_fields(message: Message) -> dict[str, Any]:
    """The rest of a built-in message is in our own units, and may change."""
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
