"""The audit's rules for sites. Each takes every stay on nodes, and gives those at fault."""

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.shares.agreement import BANDWIDTH, DISK
from .history import ATTEMPT, History
from .holdings import held_at, total_by


def _over_capacity(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """The jobs that are running at the first instant when a site holds more than is up."""
    resizes = history.select(r.Resized, site="peer", time="time", up="slots")
    resizes_at, never = resizes.partition_by("site", as_dict=True), np.zeros(0, np.int64)
    by_site = stays["site"].to_numpy().argsort(kind="stable")
    sites, firsts = np.unique(stays["site"].to_numpy()[by_site], return_index=True)
    starts, ends, slots = (stays[column].to_numpy() for column in ("start", "end", "slots"))
    offenders = [stays.clear()]
    for site, own in zip(sites.tolist(), np.split(by_site, firsts)[1:], strict=True):
        start, end, sizes = starts[own], ends[own], resizes_at.get((site,))
        resized, up = (never, never) if sizes is None else sizes["time", "up"].to_numpy().T
        up = np.append(history.header.slots[site], up) * history.header.layers[site]
        moments = np.sort(np.append(start, resized), kind="stable")
        taken = total_by(moments, start, slots[own]) - total_by(moments, end, slots[own])
        for first in moments[taken > up[np.searchsorted(resized, moments, "right")]][:1]:
            offenders.append(stays[own[(start <= first) & (first < end)]])
    return pl.concat(offenders)


def _over_cap(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Those that took an account past a hard cap. One that has since been lowered is no fault."""
    offenders = [stays.select("job").clear()]
    if not history.header.promises:
        return offenders[0]
    nodes = history.with_owners(stays.rename({"slots": "amount"}))
    disk = history.with_owners(history.disk_holdings())
    for promise in history.header.promises:
        if promise.resource == BANDWIDTH:
            continue
        own = (disk if promise.resource == DISK else nodes).filter(promise.covers())
        starts = own["start"].to_numpy()
        caps = np.array([np.inf if cap is None else cap * promise.whole for cap in promise.caps])
        held, before = held_at(starts, own, "amount"), held_at(starts - 1, own, "amount")
        is_over = held > caps[promise.period_at(starts)] + 1e-6
        offenders.append(own.filter(is_over & (held > before)).select("job"))
    return pl.concat(offenders)


def _over_limit(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Those that started or grew while a limit that binds them had no room for that."""
    if history.claims is None or not history.header.caps:
        return stays.clear()
    alone = history.under_caps(stays).filter(pl.col("amount") > pl.col("most"), shared_by="")
    held = history.held_under_caps(stays)
    limit, amount = ["site", "shared_by"], pl.col("amount")
    # Each limit's changes come to nothing, so one running sum serves for all limits.
    changes = pl.concat(
        [
            held.select("job", *limit, "most", time="end", change=-amount, binds=False),
            held.select("job", *limit, "most", time="start", change=amount, binds="binds"),
        ]
    )
    # A job that changes its size ends one stay and begins another. Only growth asks for room.
    changes = changes.group_by("job", *limit, "most", "time").agg(
        pl.sum("change"), pl.col("binds").any()
    )
    # Of the starts at one instant, those that the limit does not bind may have come last.
    is_start = pl.col("change") > 0
    totals = changes.sort(*limit, "time", is_start, ~pl.col("binds"), "job").with_columns(
        total=pl.col("change").cum_sum()
    )
    over = totals.filter(is_start, "binds", pl.col("total") > pl.col("most"))
    return pl.concat([alone.select("job"), over.select("job")])


def _running_while_down(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    kills = history.select(r.Killed, site="peer", time="time", keeps="keeps_jobs").drop(ATTEMPT)
    if kills.is_empty():
        return stays.clear()
    next_kill = stays.sort("start").join_asof(
        kills.filter(pl.col("keeps") == 0).sort("time"),
        left_on="start",
        right_on="time",
        by="site",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return next_kill.filter(pl.col("time") < pl.col("end"))


def _started_while_out(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """After a kill or a pause, and before the site was back. Ties in time are given the benefit."""
    offenders = [stays.select("job").clear()]
    for out, back in ((r.Killed, r.Restarted), (r.Paused, r.Resumed)):
        if history.select(out).is_empty():
            continue
        events = history.stored[0].filter(pl.col("kind").is_in([out.kind, back.kind])).collect()
        latest = stays.sort("start").join_asof(
            events.select("time", "kind", site="peer").sort("time", maintain_order=True),
            left_on="start",
            right_on="time",
            by="site",
            check_sortedness=False,
        )
        offenders.append(
            latest.filter(pl.col("time") < pl.col("start"), kind=out.kind).select("job")
        )
    return pl.concat(offenders)


SITE_RULES = {
    "started on a site that was down or paused": _started_while_out,
    "running on a site that was over its capacity": _over_capacity,
    "kept running through a kill of the site": _running_while_down,
    "took a VO, a group or a borrower past its hard cap": _over_cap,
    "ran past a limit of its queue, its QOS or its association": _over_limit,
}
