"""The lines of a job's story, and how its messages are told among its records.

`explain.py` puts the records into words. The terminal shows the lines as a table, and `diagram.py`
draws them.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from heapq import merge
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.errors import some

# Between two records, a message may be repeated this often before some repeats are only counted.
MOST_REPEATS = 6
_LONGEST_VALUE = 60
_FATES = {
    "duplicated": "duplicated",
    "held": "held by a pause",
    "lost": "lost",
    "cut_off": "cut off",
    "receiver_down": "receiver down",
    "replaced": "replaced by a later one",
    "waiting": "not handled by the end",
    "on_its_way": "still on its way at the end",
}


class Note(NamedTuple):
    """Something that a peer did, or a fault of that peer if it is in square brackets."""

    time: int
    site: str  # This is empty in a note that counts repeated messages.
    text: str

    @property
    def is_fault(self) -> bool:
        return self.text.startswith("[")


class Receiver(NamedTuple):
    name: str
    fate: str
    took: float | None  # These are the seconds until it handled the message, if it ever did.


class Sending(NamedTuple):
    """One message, to one receiver or to several."""

    time: int
    site: str
    kind: str
    fields: str
    receivers: tuple[Receiver, ...]

    @property
    def text(self) -> str:
        names = some([receiver.name for receiver in self.receivers])
        return f"→ {names}: {self.kind} ({self.fate}) {self.fields}".rstrip()

    @property
    def fate(self) -> str:
        """What became of the message, in a few words."""
        by_fate = defaultdict(list)
        for receiver in self.receivers:
            by_fate[receiver.fate].append(receiver.name)
        words = [
            words if len(by_fate) == 1 else f"{words}: {some(by_fate[fate])}"
            for fate, words in _FATES.items()
            if fate in by_fate
        ]
        if times := [receiver.took for receiver in self.receivers if receiver.took is not None]:
            how = "took" if min(times) == max(times) else "took up to"
            words.append(f"{how} {show_duration(max(times))}")
        return "; ".join(words)


Line = Note | Sending


def with_messages(notes: Iterable[Note], messages: pl.DataFrame, job: str) -> Iterator[Line]:
    """Yield the notes and the messages of the job HOME/JOB, in order of time.

    A peer saves its records before it sends, so at one instant the notes come first.
    """
    lines: Iterable[Line] = merge(notes, _sendings(messages, job), key=lambda line: line.time)
    for _, alike in groupby(lines, type):
        stretch = list(alike)
        sendings = [line for line in stretch if isinstance(line, Sending)]
        yield from _without_repeats(sendings) if sendings else stretch


def _sendings(messages: pl.DataFrame, job: str) -> Iterator[Sending]:
    rows = messages.sort("sent", maintain_order=True).iter_rows(named=True)
    for (sent, sender, kind, fields), alike in groupby(
        rows, lambda row: (row["sent"], row["sender"], row["kind"], row["fields"])
    ):
        receivers = tuple(Receiver(row["receiver"], row["fate"], _took(row)) for row in alike)
        # A peer that got a question twice answers it twice, and those are two messages.
        are_distinct = len({receiver.name for receiver in receivers}) == len(receivers)
        for to in [receivers] if are_distinct else zip(receivers):
            yield Sending(round(sent * SECOND), sender, kind, _shown(fields, job), to)


def _took(row: dict[str, Any]) -> float | None:
    return None if row["handled"] is None else round(row["handled"] - row["sent"], 6)


def _without_repeats(sendings: list[Sending]) -> Iterator[Line]:
    """Count messages that come again and again, as the renewals of a lease do.

    The first two and the last of them are still told.
    """
    keys = [(one.site, one.kind, *(to[:2] for to in one.receivers)) for one in sendings]
    totals, seen, is_repeat = Counter(keys), Counter[object](), []
    for key in keys:
        seen[key] += 1
        is_repeat.append(totals[key] > MOST_REPEATS and 2 < seen[key] < totals[key])
    for are_repeats, pairs in groupby(zip(is_repeat, sendings, strict=True), lambda pair: pair[0]):
        stretch = [sending for _, sending in pairs]
        if not are_repeats or len(stretch) <= 2:
            yield from stretch
            continue
        counts = Counter(
            f"{one.kind} ({_FATES[to.fate]})" if to.fate in _FATES else one.kind
            for one in stretch
            for to in one.receivers
        )
        span = show_duration((stretch[-1].time - stretch[0].time) / SECOND)
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts.items())
        yield Note(stretch[0].time, "", f"more of the same, for {span}: {kinds}")


def _shown(fields: str, job: str) -> str:
    """Write a message's fields as `name=value`, but for those that are empty or name the job."""
    with suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(fields), dict):
            return " ".join(_field(name, value, job) for name, value in _told(values, job))
    return fields


def _told(values: dict[str, Any], job: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        # A bid's forecast is mostly detail, which messages.parquet has.
        if name == "quote" and isinstance(value, dict) and "response" in value:
            yield from ((key, value[key]) for key in ("wait", "response") if key in value)
        elif value not in (job, None, [], ""):
            yield name, value


def _field(name: str, value: Any, job: str) -> str:
    # A grant lists the attempts of many jobs, of which only this job's matter here.
    if isinstance(value, list):
        own = [item for item in value if isinstance(item, list) and item[:1] == [job]]
        value = [*own, "…"] if 0 < len(own) < len(value) else value
    text = _plain(value)
    return f"{name}={text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + '…'}"


def _plain(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_plain, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_plain(part)}" for key, part in value.items()) + "}"
    if isinstance(value, float):
        return f"{value:.3f}".rstrip("0").rstrip(".") if abs(value) >= 1 else f"{value:.3g}"
    return value if isinstance(value, str) else json.dumps(value)


def moment(time: int) -> str:
    return f"{time / SECOND:,.3f}"
