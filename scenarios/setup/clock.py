"""Puts logs on the scenario's clock, and says if they are not of one time."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import polars as pl

from peergrid.scenarios.errors import some
from peergrid.scenarios.read.spec.schema import WorkloadTable
from peergrid.scenarios.read.spec.workload import LogFile
from peergrid.scenarios.read.workloads.local_time import zone
from peergrid.scenarios.read.workloads.log import MOMENTS
from peergrid.scenarios.read.workloads.swf import SwfLog
from peergrid.scenarios.units import SECONDS, show_duration
from .expanded import ExpandedSite, Intake

LEAST_OVERLAP = 0.5  # of the time that any log covers, the part that all must
_HOUR, _WEEK = SECONDS["h"], SECONDS["w"]
_SPREAD = 1e11  # seconds; no calendar reaches beyond

_Covered = tuple[float, float]


@dataclass(frozen=True)
class _LogTimes:
    """Times are as the log's jobs have them."""

    name: str
    first: float
    start: float  # after its stragglers
    last: float
    is_dated: bool
    is_aligned: bool
    to_local: float | None  # added to a time, it gives what the site's clocks showed
    has_zone: bool
    epoch: float | None  # added to a time, it gives seconds since 1970


def is_aligned(source: LogFile, workload: WorkloadTable) -> bool:
    return bool(workload.align if source.align is None else source.align)


def put_on_one_clock(
    sites: Sequence[ExpandedSite], workload: WorkloadTable, intake: Intake
) -> None:
    with_logs = {id(site.source): site for site in sites if site.log and len(site.log.jobs)}
    times = {key: _times(site, workload) for key, site in with_logs.items()}
    logs = list(times.values())
    origins = _origins(logs, [log for log in logs if log.is_aligned])
    intake.notices += _notices(logs)
    intake.doubts += _doubts(logs, origins, workload)
    for site in sites:
        if not (log := times.get(id(site.source))):
            continue
        site.zero_date = None if log.epoch is None else log.epoch + origins[log]
        if site.jobs is not None and origins[log]:
            moments = pl.col(f"^({'|'.join(MOMENTS)})$") - origins[log]
            site.jobs = site.jobs.with_columns(moments)
            site.begins = None if site.begins is None else site.begins - origins[log]


def _times(site: ExpandedSite, workload: WorkloadTable) -> _LogTimes:
    log, source = site.log, site.source
    assert log
    assert isinstance(source, LogFile)
    first, last = log.jobs.select(first=pl.min("submit"), last=pl.max("submit")).row(0)
    start = min(max(first, log.begins or first), last)
    stated, epoch = (log.zone, log.epoch) if isinstance(log, SwfLog) else (None, None)
    name = source.timezone or (None if stated else workload.timezone)
    where = zone(name) if name else stated
    epoch = 0 if log.dated else epoch
    to_local = None if epoch is None else epoch + _offset(epoch + start, where or UTC)
    aligned = is_aligned(source, workload)
    return _LogTimes(
        log.path.name, first, start, last, log.dated, aligned, to_local, bool(where), epoch
    )


def _offset(moment: float, where: tzinfo) -> float:
    offset = datetime.fromtimestamp(min(moment, _SPREAD), where).utcoffset()
    return (offset or timedelta()).total_seconds()


def _origins(logs: Sequence[_LogTimes], aligned: Sequence[_LogTimes]) -> dict[_LogTimes, float]:
    """Each log's time zero. Aligned logs move by whole weeks of their own local time."""
    dated = [log for log in logs if log.is_dated and log not in aligned]
    origin = min((log.first for log in dated), default=0)
    origins = {log: origin if log in dated else 0 for log in logs}
    starts = {log: log.start + log.to_local for log in aligned if log.to_local is not None}
    zeros = [origin + (log.to_local or 0) for log in dated if log.first == origin]
    zero = min(
        zeros or starts.values(),
        key=lambda zero: max(((start - zero) % _WEEK for start in starts.values()), default=0),
        default=0,
    )
    for log in aligned:
        origins[log] = log.start - (starts.get(log, zero) - zero) % _WEEK
    # Stragglers must not come before time zero, so all logs make room for the earliest.
    room = max((origins[log] - log.first for log in aligned), default=0)
    if room > 0 and len(aligned) < len(logs):
        room = math.ceil(room / _WEEK) * _WEEK
    return {log: origin - max(room, 0) for log, origin in origins.items()}


def _notices(logs: Sequence[_LogTimes]) -> Iterator[str]:
    dated = [log for log in logs if log.is_dated and not log.is_aligned]
    if dated and _overlap([(log.first, log.last) for log in dated]) < 0.8:
        periods = (
            f"{log.name} from {np.datetime64(int(log.first), 's')} "
            f"to {np.datetime64(int(log.last), 's')}"
            for log in dated
        )
        yield f"the logs cover different periods: {'; '.join(dict.fromkeys(periods))}"
    if len({log.name for log in logs}) < 2:
        return
    at_zero = [log for log in logs if log.to_local and not log.is_dated and not log.is_aligned]
    if at_zero and len({log.to_local for log in logs} - {None}) > 1:
        yield (
            "the logs are of different periods and each starts at time zero, so their days and "
            "weekends are out of step: --set workload.align=true puts them in step"
        )
    aligned = [log for log in logs if log.is_aligned]
    if undated := [log.name for log in aligned if log.to_local is None]:
        yield f"workload.align: with no dates to tell the weekday, {some(undated)} starts at once"
    zoneless = [log.name for log in aligned if log.to_local is not None and not log.has_zone]
    if zoneless:
        yield (
            f"workload.align: the times of {some(zoneless)} are taken as written, or as UTC if "
            "they are seconds since 1970: name each site's workload.timezone if that is wrong"
        )


def _doubts(
    logs: Sequence[_LogTimes], origins: dict[_LogTimes, float], workload: WorkloadTable
) -> Iterator[str]:
    """Outside its log a site is idle, and lends CPUs that were in truth busy."""
    spans = _spans(origins, workload)
    if len(logs) < 2 or _is_enough(spans):
        return
    fixes = []
    aligned = _spans(_origins(logs, logs), workload)
    better = spans
    if _overlap(aligned) > _overlap(spans) and (_is_enough(aligned) or not _overlap(spans)):
        fixes, better = ["workload.align=true"], aligned
    if not _is_enough(better) and _overlap(better):
        first, last = max(span[0] for span in better), min(span[1] for span in better)
        fixes += [f"workload.from={first:.0f}"] * (first >= 1) + [f"workload.until={last:.0f}"]
    whole = max(span[1] for span in spans) - min(span[0] for span in spans)
    fix = " ".join(f"--set {fix}" for fix in fixes) or "logs of one period"
    yield (
        f"the logs overlap for only {math.floor(100 * _overlap(spans))}% of their "
        f"{show_duration(whole)} (under {LEAST_OVERLAP:.0%}), and a site looks idle outside its "
        f"own log: use {fix}"
    )


def _spans(origins: dict[_LogTimes, float], workload: WorkloadTable) -> list[_Covered]:
    """On the scenario's clock, within `from` and `until`. One that is outside ends too early."""
    since, until = workload.from_ or 0, workload.until or math.inf
    return [
        (max(log.start - origin, since), min(log.last - origin, until))
        for log, origin in origins.items()
    ]


def _overlap(spans: Sequence[_Covered]) -> float:
    firsts, lasts = zip(*spans, strict=True)
    whole = max(lasts) - min(firsts)
    return float(max(0, min(lasts) - max(firsts)) / whole) if whole > 0 else 1


def _is_enough(spans: Sequence[_Covered]) -> bool:
    """An hour without submissions is no sign that a log has ended."""
    firsts, lasts = zip(*spans, strict=True)
    apart = max(max(firsts) - min(firsts), max(lasts) - min(lasts))
    return apart <= _HOUR or _overlap(spans) >= LEAST_OVERLAP
