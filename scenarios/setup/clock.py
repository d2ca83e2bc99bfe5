"""Puts the sites' logs on the scenario's clock, and keeps track of each site's local time.

Logs with dates keep their distance from one another, and time zero is the earliest submission. An
*aligned* log is instead moved by whole weeks of its local time, so that it begins with the others
and keeps its weekdays and hours. Logs that have no time in common are aligned unless the user says
otherwise.

A log's *origin* is the time in it that becomes the scenario's time zero. Its *stragglers* are the
few jobs that were submitted long before the rest. Stragglers run, but a log's work is taken to
start with the first job after them. Times are seconds, except in `cycle_age` and `in_local_time`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np
import polars as pl

from peergrid.policies.model.timebase import DAY, from_seconds
from peergrid.policies.model.units import SECONDS, show_duration
from peergrid.policies.scheduler.rules import Window
from peergrid.scenarios.errors import some
from peergrid.scenarios.readers.local_time import zone
from peergrid.scenarios.readers.workloads.log import MOMENTS
from peergrid.scenarios.readers.workloads.swf import SwfLog
from peergrid.scenarios.spec.schema import WorkloadTable
from peergrid.scenarios.spec.workload import LogFile, Lublin
from .expanded import Diagnostics, ExpandedSite, LogDates

# The gain from sharing is in doubt if the logs overlap for less than this share of their whole
# span.
LEAST_OVERLAP = 0.5
_HOUR, _DAY, _WEEK = SECONDS["h"], SECONDS["d"], SECONDS["w"]
_FIRST_MONDAY = 4 * _DAY  # This is in seconds since 1970, which began on a Thursday.
_LATEST_DATE = 1e11  # Later times are cut to this, so that `datetime` can hold them.

_Span = tuple[float, float]


@dataclass(frozen=True)
class _LogTimes:
    """When a log begins and ends, and how its times relate to the calendar.

    The times are as the log gives them, before its jobs are moved to the scenario's clock.
    """

    name: str
    first: float
    start: float  # This is where its work starts, after any stragglers.
    last: float
    is_dated: bool
    align: bool | None  # It is None if the user has not chosen.
    to_local: float | None  # Add this to a time of the log to get the site's local time.
    zone: tzinfo | None
    epoch: float | None  # Add this to a time of the log to get seconds since 1970.
    submits: pl.Series = field(compare=False)

    @property
    def is_aligned(self) -> bool:
        return bool(self.align)


def align_of(source: LogFile, workload: WorkloadTable) -> bool | None:
    """Return whether the user wants this log aligned, or None if the scenario does not say."""
    return workload.align if source.align is None else source.align


def put_on_one_clock(
    sites: Sequence[ExpandedSite], workload: WorkloadTable, diagnostics: Diagnostics
) -> dict[_LogTimes, float]:
    """Move each site's jobs, and set its `begins`, `zero_date`, `dates` and `time_of_week`.

    Return the origin of each log, for `overlap_doubts`.
    """
    with_logs = {id(site.source): site for site in sites if site.log and len(site.log.jobs)}
    times = {key: _times(site, workload) for key, site in with_logs.items()}
    if _are_of_different_periods(list(times.values())):
        times = {key: replace(log, align=log.align is not False) for key, log in times.items()}
        diagnostics.notices.append(
            "the logs have no time in common, so they are moved by whole weeks to begin together. "
            "To keep their dates: --set workload.align=false"
        )
    logs = list(times.values())
    origins = _origins(logs, [log for log in logs if log.is_aligned])
    diagnostics.notices += _notices(logs)
    weeks = {
        log: (origin + log.to_local - _FIRST_MONDAY) % _WEEK
        for log, origin in origins.items()
        if log.to_local is not None
    }
    lead = _lead(origins)
    for site in sites:
        # A site with no dates of its own takes the local time of the first site that has dates.
        site.time_of_week = next(iter(weeks.values()), None)
        if isinstance(site.source, Lublin) and lead:
            site.begins = lead
        if not (log := times.get(id(site.source))):
            continue
        site.time_of_week = weeks.get(log, site.time_of_week)
        site.zero_date = None if log.epoch is None else log.epoch + origins[log]
        if site.zero_date is not None:
            span = log.first - origins[log], log.last - origins[log]
            site.dates = LogDates(site.zero_date, log.zone or UTC, *span)
        if site.jobs is not None and origins[log]:
            moments = pl.col(f"^({'|'.join(MOMENTS)})$") - origins[log]
            site.jobs = site.jobs.with_columns(moments)
            site.begins = None if site.begins is None else site.begins - origins[log]
    return origins


def _are_of_different_periods(logs: Sequence[_LogTimes]) -> bool:
    """Return whether one log ends over a day before another begins.

    Logs without dates or stragglers may be apart on purpose. So the answer can be True only if at
    least one log whose `align` is not set has dates or stragglers.
    """
    if not any(log.align is None and (log.is_dated or log.start > log.first) for log in logs):
        return False
    origins = _origins(logs, [log for log in logs if log.is_aligned])
    last_start = max(log.start - origin for log, origin in origins.items())
    return last_start > min(log.last - origin for log, origin in origins.items()) + _DAY


def _lead(origins: dict[_LogTimes, float]) -> float:
    """Return how long after time zero the first of these logs starts its work.

    It is 0 unless some log has stragglers.
    """
    if all(log.start == log.first for log in origins):
        return 0
    return min(log.start - origin for log, origin in origins.items())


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
    return _LogTimes(
        name=log.path.name,
        first=first,
        start=start,
        last=last,
        is_dated=log.dated,
        align=align_of(source, workload),
        to_local=to_local,
        zone=where,
        epoch=epoch,
        submits=log.jobs["submit"],
    )


def _offset(moment: float, where: tzinfo) -> float:
    offset = datetime.fromtimestamp(min(moment, _LATEST_DATE), where).utcoffset()
    return (offset or timedelta()).total_seconds()


def _origins(logs: Sequence[_LogTimes], aligned: Sequence[_LogTimes]) -> dict[_LogTimes, float]:
    """Return the origin of each log, given that the logs in `aligned` are moved by whole weeks."""
    dated = [log for log in logs if log.is_dated and log not in aligned]
    origin = min((log.first for log in dated), default=0)
    # Logs without dates start when the work of the dated logs starts, after any stragglers.
    lead = _lead(dict.fromkeys(dated, origin))
    origins = {log: origin if log in dated else -lead for log in logs}
    starts = {log: log.start + log.to_local for log in aligned if log.to_local is not None}
    zeros = [origin + lead + (log.to_local or 0) for log in dated if log.first == origin]

    def misfit(zero: float) -> tuple[float, float]:
        """Score a candidate for time zero. The lowest score is the best.

        The best candidate gives the logs the most time in common. A tie goes to the candidate after
        which the last log starts soonest.
        """
        delays = {log: (start - zero) % _WEEK for log, start in starts.items()}
        latest = max(delays.values(), default=0)
        end = min((delay + log.last - log.start for log, delay in delays.items()), default=0)
        return -max(0, end - latest), latest

    zero = min(zeros or starts.values(), key=misfit, default=0)
    for log in aligned:
        origins[log] = log.start - lead - (starts.get(log, zero) - zero) % _WEEK
    # Stragglers must not come before time zero, so all logs are moved later until the earliest
    # straggler fits.
    room = max((origins[log] - log.first for log in aligned), default=0)
    if room > 0 and len(aligned) < len(logs):
        room = math.ceil(room / _WEEK) * _WEEK
    return {log: origin - max(room, 0) for log, origin in origins.items()}


def _notices(logs: Sequence[_LogTimes]) -> Iterator[str]:
    """Yield notices of logs that are out of step, or that were aligned on a guess."""
    dated = [log for log in logs if log.is_dated and not log.is_aligned]
    if dated and _overlap([(log.start, log.last) for log in dated]) < 0.8:
        periods = (
            f"{log.name} from {np.datetime64(int(log.start), 's')} "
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
    zoneless = [log.name for log in aligned if log.to_local is not None and not log.zone]
    if zoneless:
        yield (
            f"workload.align: the times of {some(zoneless)} are taken as written, or as UTC if "
            "they are seconds since 1970: name each site's workload.timezone if that is wrong"
        )


def overlap_doubts(origins: dict[_LogTimes, float], workload: WorkloadTable) -> Iterator[str]:
    """Yield a warning and a remedy if the logs overlap too little to trust a gain from sharing.

    Outside the span of its own log a site is idle, so it lends CPUs that were in truth busy.
    """
    logs, spans = list(origins), _spans(origins, workload)
    if len(origins) < 2 or _is_enough(spans):
        return
    fixes = []
    moved = _origins(logs, logs)
    aligned, better = _spans(moved, workload), spans
    if _overlap(aligned) > _overlap(spans) and (_is_enough(aligned) or not _overlap(spans)):
        fixes, better, origins = ["workload.align=true"], aligned, moved
    if not _is_enough(better) and _overlap(better):
        first, last = max(span[0] for span in better), min(span[1] for span in better)
        first, last = math.floor(first), math.floor(last) + 1
        if first >= 1:
            fixes.append(f"workload.from={first}")
        fixes.append(f"workload.until={last}")
        if not all(
            (log.submits - origin).is_between(first, last, "left").any()
            for log, origin in origins.items()
        ):
            fixes = []
    whole = max(span[1] for span in spans) - min(span[0] for span in spans)
    fix = " ".join(f"--set {fix}" for fix in fixes) or "logs of one period"
    yield (
        f"the logs overlap for only {math.floor(100 * _overlap(spans))}% of their "
        f"{show_duration(whole)} (under {LEAST_OVERLAP:.0%}), and a site looks idle outside its "
        f"own log: use {fix}"
    )


def _spans(origins: dict[_LogTimes, float], workload: WorkloadTable) -> list[_Span]:
    """Return the time that each log covers on the scenario's clock, cut to `from` and `until`.

    The span of a log that lies outside those bounds ends before it begins.
    """
    since, until = workload.from_ or 0, workload.until or math.inf
    return [
        (max(log.start - origin, since), min(log.last - origin, until))
        for log, origin in origins.items()
    ]


def _overlap(spans: Sequence[_Span]) -> float:
    """Return the time that the spans have in common, as a share of their whole extent."""
    firsts, lasts = zip(*spans, strict=True)
    whole = max(lasts) - min(firsts)
    return float(max(0, min(lasts) - max(firsts)) / whole) if whole > 0 else 1


def _is_enough(spans: Sequence[_Span]) -> bool:
    """Return whether the spans overlap enough.

    Spans that begin within an hour of each other, and also end within an hour, always do. An hour
    without submissions is no sign that a log has ended.
    """
    firsts, lasts = zip(*spans, strict=True)
    apart = max(max(firsts) - min(firsts), max(lasts) - min(lasts))
    return apart <= _HOUR or _overlap(spans) >= LEAST_OVERLAP


def cycle_age(every: int, site: ExpandedSite) -> int:
    """Return how many microseconds before time zero a cycle of this length began at the site.

    A cycle that divides a day counts from the last local midnight. Any other cycle counts from the
    start of Monday.
    """
    age = from_seconds(site.time_of_week or 0)
    return age if DAY % every else age % DAY


def in_local_time(window: Window, site: ExpandedSite) -> Window:
    """Move a recurring window, such as a nightly reservation, into the site's local time.

    A window that does not recur stays on the scenario's clock, as faults do.
    """
    if not window.every or site.time_of_week is None:
        return window
    at = window.at - cycle_age(window.every, site)
    if window.at < window.every or at < 0:
        # The site was already running before its log began, so a window that opened before time
        # zero may still be open.
        at = (at + window.duration - 1) % window.every - window.duration + 1
    return Window(at, window.duration, window.every)
