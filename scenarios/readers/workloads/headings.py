"""Which of a table's headings stands for which of our columns, and in what unit."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from peergrid.scenarios import units
from peergrid.scenarios.errors import InputError, some, unknown
from .aliases import ALIASES, TRACES
from .log import Reading
from .sheet import heading_key

CLASSIC = ("submit", "runtime", "cpus")  # a table with these has our names, and needs no aliases
TIMES = ("submit", "eligible", "start", "end", "not_before", "deadline")
LENGTHS = ("runtime", "estimate", "wait", "every")
SIZES = ("memory", "disk", "input", "output", "memory_per_node", "memory_per_cpu")
WIDTHS = ("cpus", "gpus", "nodes")
SHARED_GPUS = ("gpu_share", "gpu_shards", "mps")
TASKS = ("tasks", "cpus_per_task")
COUNTS = (*WIDTHS, *SHARED_GPUS, *TASKS, "min_cpus", "max_cpus", "cpus_per_node", "gpus_per_node")
TEXTS = ("id", "user", "vo", "group", "queue", "qos", "bag")
# Other tools use these names too, for other things. Beside CLASSIC they are read if they can be.
COMMON_WORDS = (
    *("gpus", "nodes", "cpus_per_node", "gpus_per_node", "memory_per_node", "memory_per_cpu"),
    *("eligible", "start", "end", "gpu_type", "partition", "features", "exclusive"),
    *("node_list", "state", *TASKS, *SHARED_GPUS),
)
_TERMS = ("priority", "times", "budget", "requires", "requirements", "rank", "preemptible", "after")
COLUMNS = tuple(dict.fromkeys([*TIMES, *LENGTHS, *COUNTS, *SIZES, *TEXTS, *_TERMS, *COMMON_WORDS]))
_SIZE_UNITS = {u.lower(): u for p in "KMGT" for u in (f"{p}B", f"{p}iB")} | {"bytes": "B"}


@dataclass(frozen=True)
class Heading:
    index: int
    text: str
    unit: str = ""  # of its plain numbers
    part: str = ""  # a pattern for where in each cell the value is
    words: tuple[str, ...] = ()  # what the numbers from 0 up stand for
    is_chosen: bool = False  # by the scenario

    def __str__(self) -> str:
        is_told = not self.unit or _words(self.text)[-1] == self.unit.lower()
        return self.text if is_told else f"{self.text} in {self.unit}"


def is_classic(header: Sequence[str]) -> bool:
    return set(CLASSIC) <= set(map(heading_key, header))


def find_columns(header: Sequence[str], reading: Reading) -> dict[str, Heading]:
    """First the scenario's choices, then those for a known trace, our own names, and aliases."""
    keys = list(map(heading_key, header))
    # `job_id` has the key `id` too, and gives way to it.
    found = {
        key: Heading(index, text)
        for index, (key, text) in sorted(
            enumerate(zip(keys, header, strict=True)),
            key=lambda column: column[1][0] == "_".join(_words(column[1][1])),
        )
        if key in COLUMNS
    }
    if is_classic(header):  # but a job is never run without its GPUs for want of our name
        found = {name: own for name, own in by_alias(header).items() if "gpu" in name} | found
    else:
        found = by_alias(header) | found
        for trace in TRACES:
            if set(map(_squashed, trace.known_by.split())) <= set(map(_squashed, header)):
                found = _with_choices(found, header, trace.columns)
                found |= {name: replace(found[name], part=p) for name, p in trace.parts.items()}
                if trace.states and "state" in found:
                    found["state"] = replace(found["state"], words=trace.states)
    chosen = dict(reading.columns)
    found = _with_choices(found, header, chosen)
    return {name: replace(own, is_chosen=name in chosen) for name, own in found.items()}


def by_alias(header: Sequence[str]) -> dict[str, Heading]:
    candidates: dict[str, list[Heading]] = {}
    for index, text in enumerate(header):
        *stem, last = _words(text)
        candidates.setdefault("".join([*stem, last]), []).append(Heading(index, text))
        candidates.setdefault("".join(stem), []).append(Heading(index, text, last))
    found: dict[str, Heading] = {}
    for name in COLUMNS:
        for alias in (name, *ALIASES.get(name, ())):
            for heading in candidates.get(alias.replace("_", ""), ()):
                # Tools differ on what a size without a unit counts.
                if factor(name, heading.unit) if heading.unit else name not in SIZES:
                    found.setdefault(name, heading)
    # Beside a count of GPUs, `gpu_milli` is the part of each. A percentage may be how busy it was.
    for heading in candidates.get("gpu", ()):
        if heading.unit == "milli" and heading != found["gpus"]:
            found.setdefault("gpu_share", heading)
    return found


def factor(name: str, unit: str) -> float | None:
    """None if that column can have no such unit."""
    if name in SIZES and unit.lower() in _SIZE_UNITS:
        return units.size(f"1{_SIZE_UNITS[unit.lower()]}")
    if name in (*TIMES, *LENGTHS):
        return units.SECONDS.get(unit.lower())
    return {"milli": 1e-3, "percent": 1e-2}.get(unit.lower()) if name in COUNTS else None


def missing(found: Mapping[str, Heading]) -> list[str]:
    has_length = "runtime" in found or ("end" in found and ("start" in found or "wait" in found))
    needs = {"submit": "submit" in found, "runtime": has_length}
    needs["cpus"] = any(name in found for name in (*WIDTHS, *TASKS, "gpu_shards", "mps"))
    return [name for name, is_met in needs.items() if not is_met]


def require_columns(path: Path, header: Sequence[str], reading: Reading) -> dict[str, Heading]:
    found = find_columns(header, reading)
    for name, heading in reading.columns:
        if name not in COLUMNS:
            raise InputError(f"{path}: workload.columns: {unknown('column', name, COLUMNS)}")
        if heading and name not in found:
            text, _, unit = heading.rpartition(" in ")
            cause = unknown("heading", heading, filter(None, header))
            if text and _index(header, text) is not None:
                cause = f"{unit!r} is no unit for {name}: write like minutes, or MiB"
            raise InputError(f"{path}: workload.columns.{name}: {cause}")
    if lacking := missing(found):
        raise InputError(
            f"{path}: no column named {' or '.join(lacking)}. A job table needs a header row with "
            "submit; runtime, or start and end; and cpus, gpus or nodes. The nearest here is "
            f"{some(header)[:200]!r}. To use one of those: "
            f"--set workload.columns.{lacking[0]}=HEADING"
        )
    for name, own in found.items():
        is_optional = name in COMMON_WORDS and is_classic(header)
        if list(map(_words, header)).count(_words(own.text)) > 1 and not is_optional:
            raise InputError(f"{path}: two columns are named {own.text.lower()!r}: remove one")
    return found


def _with_choices(
    found: dict[str, Heading], header: Sequence[str], choices: Mapping[str, str]
) -> dict[str, Heading]:
    chosen = {}
    for name, choice in choices.items():
        text, _, unit = choice.rpartition(" in ")
        if (index := _index(header, choice)) is not None:
            *stem, last = _words(choice)
            chosen[name] = Heading(
                index, header[index], last if stem and factor(name, last) else ""
            )
        elif factor(name, unit) and (index := _index(header, text)) is not None:
            chosen[name] = Heading(index, header[index], unit)
    taken = {heading.index for heading in chosen.values()}
    kept = {n: own for n, own in found.items() if n not in choices and own.index not in taken}
    return kept | chosen


def _index(header: Sequence[str], text: str) -> int | None:
    exact = (index for index, own in enumerate(header) if own == text)
    alike = (index for index, own in enumerate(header) if _squashed(own) == _squashed(text))
    return next(exact, next(alike, None)) if text else None


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower()) or [""]


def _squashed(text: str) -> str:
    return "".join(_words(text))
