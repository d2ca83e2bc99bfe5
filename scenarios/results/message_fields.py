"""Makes a message readable: its kind, its size, its fields as JSON, and the jobs that it concerns.

Inside a built-in message, jobs and sites are numbers, and times are microseconds. Such fields are
known by their names, which are listed below. So a new message needs a change here only if it holds
a job, a site or a time under a new name. A user's message already has sites' names and seconds.
"""

import dataclasses
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum
from functools import cache
from math import isfinite
from typing import Any

from msgspec import Struct, ValidationError, inspect, json, msgpack, structs

from peergrid.peers.grid import Grid
from peergrid.policies.model import job as model
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.own.messages import UserMessage, handlers_of
from peergrid.policies.protocols.own.views import Job

_JOBS = ("job", "jobs", "part", "unready")
_SITES = ("site", "sites", "home", "partners")
_ATTEMPTS = ("held", "current", "void")
_TIMES = (
    *("asked", "sent", "until", "expires", "as_of", "times", "ran"),
    *("wait", "max_wait", "added_wait", "response", "inward", "kept"),
)
# These fields of a site's status hold its hardware and its packed plan, which nobody could read.
_LEFT_OUT = ("machine", "nodes")
# In a user's message, a whole number under one of these names is taken for a `Job.id`.
_OWN_JOB_IDS = ("job", "jobs", "job_id", "job_ids")
_JOB_VIEW = {field.name for field in dataclasses.fields(Job)}
# A user's packed message can go straight to JSON unless this pattern matches its bytes. `job` finds
# a job's id, `whole` is a field of every job, and the rest finds an infinity or a NaN.
_NEEDS_CARE = re.compile(rb"job|whole|\xcb[\x7f\xff][\xf0-\xff]")
_SCALARS = (int, str, bool, bytes, type(None))

_pack, _as_json = msgpack.Encoder().encode, json.Encoder().encode
Convert = Callable[[Any], Any]


class Describer:
    """Describes the messages of one run."""

    def __init__(self, grid: Grid, job_names: Sequence[str]) -> None:
        self._peers, self._job_names = grid.names, job_names
        # The id of each job that a message names is added to this. The caller empties it.
        self.jobs: list[int] = []
        code = grid.own("policy", grid.settings.policy)
        roles = [code.target, *getattr(code.target, "services", {}).values()] if code else []
        self._own = {name: kind for role in roles for name, (kind, _) in handlers_of(role).items()}
        self._has_sets: Callable[[type], bool] = cache(
            lambda kind: "SetType" in repr(inspect.type_info(kind))
        )
        self._converters: dict[type, Convert] = {}
        self._by_name: dict[str, Convert] = {
            **dict.fromkeys(_JOBS, self._job),
            **dict.fromkeys(_SITES, self._site),
            **dict.fromkeys(_TIMES, _seconds),
            **dict.fromkeys(_ATTEMPTS, self._attempts),
            "Placed.jobs": lambda pairs: [(self._job(job), self._site(at)) for job, at in pairs],
            "Behind.jobs": lambda pairs: [(self._job(job), _seconds(end)) for job, end in pairs],
        }

    def describe(self, message: Message) -> tuple[str, int, bytes]:
        """Return the message's kind, its size in bytes, and its fields as JSON."""
        if isinstance(message, UserMessage):
            return message.own_kind, len(message.content), self._own_fields(message)
        kind = str(message.__struct_config__.tag)
        return kind, len(_pack(message)), _as_json(self._value(message))

    def _value(self, value: object) -> object:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if (convert := self._converters.get(kind)) is None:
            convert = self._converters[kind] = self._converter(kind)
        return convert(value)

    def _converter(self, kind: type) -> Convert:
        if kind is model.Job:
            return self._job
        if issubclass(kind, Struct):
            return self._struct_converter(kind)
        if issubclass(kind, Enum):
            return lambda member: member.name.lower()
        if kind is tuple:
            return lambda items: [self._value(item) for item in items]
        return _number if kind is float else lambda value: value

    def _struct_converter(self, kind: type[Struct]) -> Convert:
        """Return a function that makes a dict of a struct. For speed, it skips plain fields."""
        left_out = [name for name in kind.__struct_fields__ if name in _LEFT_OUT]
        changed = []
        for field in structs.fields(kind):
            known = self._by_name.get(
                f"{kind.__name__}.{field.name}", self._by_name.get(field.name)
            )
            if known or (field.type not in _SCALARS and field.name not in left_out):
                changed.append(
                    (field.name, known or (_number if field.type is float else self._value))
                )

        def convert(struct: Struct) -> object:
            fields = structs.asdict(struct)
            for name in left_out:
                del fields[name]
            for name, change in changed:
                fields[name] = change(fields[name])
            return fields

        return convert

    def _job(self, job: model.Job | int | tuple[int, ...] | None) -> object:
        if isinstance(job, tuple):
            return [self._job(one) for one in job]
        id_ = job.id if isinstance(job, model.Job) else job
        if id_ is None or not 0 <= id_ < len(self._job_names):
            return id_
        self.jobs.append(id_)
        return self._job_names[id_]

    def _attempts(self, keys: Sequence[tuple[int, int]]) -> object:
        self.jobs += [job for job, _ in keys]
        return [(self._job_names[job], attempt) for job, attempt in keys]

    def _site(self, site: int | tuple[int, ...] | None) -> object:
        if isinstance(site, tuple):
            return [self._site(one) for one in site]
        return self._peers[site] if site is not None and 0 <= site < len(self._peers) else None

    def _own_fields(self, message: UserMessage) -> bytes:
        """Return the fields of a user's message as JSON.

        Most messages can be encoded as they are, which is many times faster for a large one.
        """
        value = self._unpack(message)
        if not (_NEEDS_CARE.search(message.content) or self._has_sets(type(value))):
            with suppress(TypeError):  # JSON has no keys but text and numbers.
                return _as_json(value)
        return _as_json(self._own_value(value))

    def _unpack(self, message: UserMessage) -> object:
        """Unpack a user's message as its class says, if a handler names the class.

        Only the class tells a set from a list, and a set's order differs between processes.
        """
        with suppress(KeyError, ValidationError):
            return msgpack.decode(message.content, type=self._own[message.own_kind])
        return msgpack.decode(message.content)

    def _own_value(self, value: Any, name: object = None) -> object:
        """Turn a part of a user's message into what JSON can hold. `name` is that of its field."""
        kind = type(value)
        if kind in _SCALARS:
            if kind is int and name in _OWN_JOB_IDS:
                self._job(value)
            return value
        if kind is float:
            return _number(value)
        if kind is Job:
            return self._job(value.id)
        if isinstance(value, dict):
            if value.keys() == _JOB_VIEW:  # A job in a field of the type `Any` comes as a dict.
                return self._job(value["id"])
            return {self._key(key): self._own_value(part, key) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self._own_value(item, name) for item in value]
        if isinstance(value, set | frozenset):
            return sorted((self._own_value(item, name) for item in value), key=_as_json)
        if dataclasses.is_dataclass(kind):
            names = [field.name for field in dataclasses.fields(kind)]
            return {name: self._own_value(getattr(value, name), name) for name in names}
        return value

    def _key(self, key: object) -> str:
        shown = self._own_value(key)
        return shown if isinstance(shown, str) else _as_json(shown).decode()


def _seconds(time: int | tuple[int, ...] | None) -> object:
    if isinstance(time, int):
        return time / SECOND if time < NEVER else None
    return None if time is None else [_seconds(one) for one in time]


def _number(number: float) -> float | str:
    """JSON has no infinity and no NaN, so those are written as text."""
    return number if isfinite(number) else str(number)
