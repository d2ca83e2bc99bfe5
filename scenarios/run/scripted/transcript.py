"""Records and messages as a test reads them: names for peers, and seconds for times."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from msgspec import structs

from peergrid.peers import records as r
from peergrid.peers.grid import Grid
from peergrid.policies.job import Job
from peergrid.policies.message import Message
from peergrid.policies.protocols.quote import Quote
from peergrid.policies.timebase import SECOND
from .network import Sending

_PEERS = ("runner", "bidder", "site")
_TIMES = ("response", "took", "kept", "deadline")
_LEFT_OUT = ("fatal_losses", "blocked", "is_unplanned")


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


def _kind(record: type) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", record.__name__).lower()


def built_in_kinds() -> set[str]:
    messages = {str(message.__struct_config__.tag) for message in Message.__subclasses__()}
    return messages | set(map(_kind, r.TYPES.values()))


def of_record(row: r.Row, grid: Grid) -> Happening:
    record, fields = r.record_in(row), dict[str, Any]()
    for name, value in structs.asdict(record).items():
        if name in _PEERS:
            fields[name] = None if value == r.NOBODY else grid.names[value]
        elif name not in _LEFT_OUT:
            fields[name] = value / SECOND if name in _TIMES else _plain(value)
    return Happening(row[0] / SECOND, grid.names[row[2]], _kind(type(record)), fields)


def of_message(sending: Sending, grid: Grid) -> Happening:
    message = sending.message
    kind, fields = str(message.__struct_config__.tag), _main_fields(message)
    sender, receiver = grid.names[sending.sender], grid.names[sending.receiver]
    time = sending.time / SECOND
    return Happening(time, sender, kind, fields, receiver, message, not sending.copies)


def _main_fields(message: Message) -> dict[str, Any]:
    """The rest of a built-in message is in our own units, and may change."""
    fields: dict[str, Any] = {}
    for name, value in structs.asdict(message).items():
        if isinstance(value, Quote):
            fields |= {"wait": value.wait / SECOND, "response": value.response / SECOND}
        elif name in ("job", "attempt") or isinstance(value, Enum):
            fields[name] = value.id if isinstance(value, Job) else _plain(value)
    return fields


def _plain(value: object) -> object:
    return value.name.lower() if isinstance(value, Enum) else value
