"""Makes shares.csv, which compares the shares that sites promised with what they delivered.

A *promise* is one account's share of one resource at a site, or what other sites may borrow there.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.peers import records as r
from peergrid.policies.model.nodes.cluster import Numbers
from peergrid.policies.model.shares.agreement import ALL_HOMES, BANDWIDTH, CPU, DISK, LENT
from peergrid.policies.model.shares.division import REST
from peergrid.policies.model.timebase import DAY, HOUR, MINUTE, SECOND
from peergrid.scenarios.setup.setup import Setup
from .history import History, Promise
from .holdings import mean_between
from .tables import Tables

MOST_SPANS = 100
_STEPS = (SECOND, 10 * SECOND, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY)


def delivered_shares(setup: Setup, history: History, tables: Tables) -> pl.DataFrame | None:
    """Return a row for each promise and span of time, or None if no site has an agreement.

    Times are microseconds.
    """
    if not history.header.promises:
        return None
    begin, end = setup.plan.origin, max(history.header.end, setup.plan.origin + 1)
    if "is_measured" in setup.jobs.columns:
        begin = setup.measured_from or begin
        end = max(min(end, setup.measured_until or end), begin + 1)
    step = next((s for s in _STEPS if end - begin <= MOST_SPANS * s), (end - begin) // MOST_SPANS)
    edges = np.unique(np.append(np.arange(begin - begin % step, end, step), end).clip(begin))
    stays = tables.allocations.select("job", "site", "start", "end", amount="slots")
    nodes = history.with_owners(stays)
    holdings = {CPU: nodes, LENT: nodes, DISK: history.with_owners(history.disk_holdings())}
    if any(promise.resource == BANDWIDTH for promise in history.header.promises):
        holdings[BANDWIDTH] = _transfers(setup, history)
    names, rows = setup.grid.names, []
    for promise in history.header.promises:
        used = mean_between(edges, holdings[promise.resource].filter(promise.covers()))
        if isinstance(whose := promise.whose, int):
            whose = REST if whose == ALL_HOMES else names[whose]
        columns = {"site": names[promise.site], "resource": promise.resource, "account": whose}
        shares = {"promised": _promised(promise, edges), "delivered": used / max(promise.whole, 1)}
        rows.append(pl.DataFrame({**columns, "start": edges[:-1], "end": edges[1:], **shares}))
    return pl.concat(rows).with_columns(pl.col("promised", "delivered").round(6).abs())


def over_the_run(shares: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the mean of what was promised and delivered for each promise, for the summary."""
    span = pl.col("end") - pl.col("start")
    means = ((pl.col("promised", "delivered") * span).sum() / span.sum()).round(6)
    return shares.group_by("site", "resource", "account", maintain_order=True).agg(means).to_dicts()


def _promised(promise: Promise, edges: Numbers) -> NDArray[np.float64]:
    """Return the mean share that was promised between each edge and the next."""
    mean = np.full(len(edges) - 1, float(promise.shares[0]))
    for (at, duration, every), share in zip(promise.periods, promise.shares[1:], strict=True):
        times, within = np.divmod((edges - at).clip(0), every)
        in_force = np.diff(times * duration + within.clip(max=duration)) / np.diff(edges)
        mean += in_force * (share - promise.shares[0])
    return mean


def _transfers(setup: Setup, history: History) -> pl.DataFrame:
    """Return a row for each transfer of a job's input or output.

    Its `amount` is the transfer's mean rate, as a share of the slowest link on its route.
    """
    each_way = []
    for kind, size in ((r.Staged, "input"), (r.Shipped, "output")):
        moved = history.select(kind, site="peer", end="time", took="took")
        each_way.append(moved.with_columns(size=setup.jobs[size][moved["job"]].cast(pl.Float64)))
    moves, route = history.with_owners(pl.concat(each_way)), setup.grid.topology.route
    narrowest = [min(rate for _, rate in route(*ends)) for ends in moves["home", "site"].rows()]
    rate = pl.col("size") / pl.col("took") * SECOND
    return moves.with_columns(
        start=pl.col("end") - pl.col("took"), amount=rate / pl.Series(narrowest, dtype=pl.Float64)
    )
