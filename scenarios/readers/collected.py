"""Reads collected.json, in which `peergrid collect` notes how it made a folder."""

import re
from datetime import datetime
from pathlib import Path
from typing import Annotated

import msgspec

from peergrid.scenarios.errors import InputError
from .files import read_text

COLLECTED_JSON = "collected.json"
FORMAT = 1
_LISTINGS = "config nodes partitions qos associations events reservations shares"
COLLECTED_FILES = (*(f"{name}.txt" for name in ("jobs", *_LISTINGS.split())), COLLECTED_JSON)
_Moment = Annotated[datetime, msgspec.Meta(tz=True)]


class Gap(msgspec.Struct, frozen=True):
    """Something that a file lacks. Its `kind` is "refused", "hidden" or "unsupported"."""

    file: str
    kind: str
    message: str


class Collection(msgspec.Struct, frozen=True):
    """The part of collected.json that a run uses. The jobs are those from `since` to `until`."""

    since: _Moment
    until: _Moment
    collected_at: _Moment
    cluster: str | None = None
    timezone: str | None = None
    gaps: tuple[Gap, ...] = ()

    @property
    def hides_jobs(self) -> bool:
        return any((gap.file, gap.kind) == ("jobs.txt", "hidden") for gap in self.gaps)


class _Versioned(msgspec.Struct):
    format: int


def is_collection(text: str) -> bool:
    return bool(re.match(r"\s*\{", text) and re.search(r'"(collected_at|slurm_version)"\s*:', text))


def read_collection(path: Path) -> Collection:
    text = read_text(path)
    try:
        if (stated := msgspec.json.decode(text, type=_Versioned).format) > FORMAT:
            raise InputError(f"{path}: has format {stated}, of a newer peergrid: upgrade this one")
        return msgspec.json.decode(text, type=Collection)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: is damaged ({error}): copy it or collect it again") from None
