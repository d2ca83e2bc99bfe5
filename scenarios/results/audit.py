"""Checks a run against its guarantees, from its history alone.

No accepted job is lost, each job has exactly one outcome, and no two attempts of a job run at once.
No site or node gives out more resources than it has, or than its hard caps and limits allow. The
audit shares no logic with the peers, so that a mistake in them cannot hide itself.

The rules are listed in `_JOB_RULES`, `_SITE_RULES` and `_NODE_RULES`. Each of these tables stands
below the functions that it lists. A rule's key is the text of its violation. Its function returns a
table whose column `job` has the offenders. The rules for jobs see one chunk of the history at a
time, and the others see every stay of the run. A *stay* is an unbroken time that a job spends on
the same slots, which are a site's nodes, or its CPUs if jobs share nodes. A *pool* is a node's GPUs
of one type, or one GPU that jobs may share.

Each query of polars takes time even on an empty table, and a sweep or a calibration audits
thousands of small runs. So a rule returns at once if it has nothing to check.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np
import polars as pl
from numpy.typing import NDArray

from peergrid.peers import records as r
from peergrid.peers.records import LOSSES, RESULTS, Ending, State
from peergrid.policies.model.nodes.cluster import Numbers
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.shares.agreement import BANDWIDTH, DISK
from peergrid.policies.model.timebase import NEVER
from peergrid.scenarios.errors import some
from .allocations import stays_of
from .audit_loop import overfilling_steps
from .history import ATTEMPT, Chunk, History, join_attempts, row_ranges
from .holdings import in_use_at, total_by

_RESOURCES = dict(zip(("CPUs", "GPUs", "memory"), r.TAKEN, strict=True))
_NODE = ["site", "node"]
_NAMES = pl.List(pl.String)


@dataclass(frozen=True)
class Violation:
    """A rule that the run broke, with the names of the jobs that broke it."""

    rule: str
    jobs: list[str]

    def __str__(self) -> str:
        return f"{self.rule}: {some(self.jobs)}" if self.jobs else self.rule


def audit(history: History) -> list[Violation]:
    """Return the rules that the run broke. The list is empty if it kept them all."""
    if history.records.head(1).collect().is_empty():
        return [Violation("the history is empty, which proves nothing", [])]
    offenders: dict[str, list[pl.Series]] = {rule: [] for rule in _JOB_RULES}
    has_nodes = bool(history.header.node_types)
    # The stays of the whole run are kept in memory, so they have only the columns that rules need.
    by_attempt = has_nodes or history.header.caps
    columns = [*(ATTEMPT if by_attempt else ["job"]), "site", "start", "end", "slots"]

    def examine(chunk: Chunk) -> pl.DataFrame:
        records = _ChunkRecords(chunk, history.header.max_replans)
        for rule, find in _JOB_RULES.items():
            offenders[rule].append(find(records)["job"])
        return stays_of(records.stays, chunk).select(columns)

    stays = pl.concat(map(examine, history.chunks()))
    for rule, find_at_sites in (_SITE_RULES | (_NODE_RULES if has_nodes else {})).items():
        offenders[rule] = [find_at_sites(stays, history)["job"]]
    return [
        Violation(rule, history.job_names.gather(pl.concat(found).unique().sort()).to_list())
        for rule, found in offenders.items()
        if any(map(len, found))
    ]


class _ChunkRecords:
    """The records of one chunk of the history, as the tables that the rules for jobs read."""

    def __init__(self, chunk: Chunk, max_replans: int) -> None:
        self.chunk = chunk
        self.max_replans = max_replans
        self.awards = chunk.select(r.Awarded, home="peer", awardee="runner", awarded="time")
        self.replaced = chunk.select(r.Replaced, replaced="time", why="cause")
        self.outcomes = chunk.select(r.Concluded, state="state", credited="runner", settled="time")
        self.starts = chunk.select(r.Started, site="peer", start="time", slots="slots")
        self.ends = chunk.select(r.Ended, ended_at="peer", end="time", ending="ending")
        self.stays = join_attempts(self.starts, self.ends).with_columns(
            pl.col("end").fill_null(NEVER)
        )
        self.parts = chunk.select(r.PartAwarded, first="first")
        self.accepted = accepted = chunk.select(r.Accepted, fatal="fatal_losses")
        self.own_limits = _where(accepted, accepted["fatal"].to_numpy() > 0)

    def places(self, table: pl.DataFrame) -> Numbers:
        """Return the place of each row's job among the jobs of the chunk."""
        ids: Numbers = table["job"].to_numpy()
        return ids - self.chunk.jobs.start

    def counts(self, table: pl.DataFrame) -> Numbers:
        """Return how many rows each job has in the table, in order of id."""
        return np.bincount(self.places(table), minlength=len(self.chunk.jobs))

    def count_for(self, rows: pl.DataFrame, table: pl.DataFrame) -> Numbers:
        """Return, for each of the `rows`, how many rows its job has in `table`."""
        return self.counts(table)[self.places(rows)]

    def of_repeated_jobs(self, table: pl.DataFrame) -> pl.DataFrame:
        return _where(table, self.count_for(table, table) > 1)

    def jobs_where(self, is_wrong: NDArray[np.bool_]) -> pl.DataFrame:
        return pl.DataFrame({"job": np.flatnonzero(is_wrong) + self.chunk.jobs.start})


def _where(table: pl.DataFrame, is_kept: NDArray[np.bool_]) -> pl.DataFrame:
    return table[np.flatnonzero(is_kept)]


def _unless(table: pl.DataFrame, is_sound: pl.Expr) -> pl.DataFrame:
    """Return the rows for which `is_sound` is false or null. A missing record makes it null."""
    return table.filter(is_sound.fill_null(False).not_())


def _without_one_outcome(records: _ChunkRecords) -> pl.DataFrame:
    return records.jobs_where(records.counts(records.outcomes) != 1)


def _not_accepted_once(records: _ChunkRecords) -> pl.DataFrame:
    outcomes = records.outcomes
    is_wrong = records.count_for(outcomes, records.accepted) != 1
    return _where(outcomes, is_wrong & (outcomes["state"].to_numpy() != State.STRANDED))


def _overlapping(records: _ChunkRecords) -> pl.DataFrame:
    """Find the jobs that had two attempts running at the same time.

    A co-allocated job is split into parts that run together at several sites. Those parts count as
    one attempt.
    """
    if (stays := records.of_repeated_jobs(records.stays)).is_empty():
        return stays
    repeated = (
        join_attempts(stays, records.parts)
        .with_columns(parts=pl.coalesce("first", "attempt"))
        .group_by("job", "parts")
        .agg(pl.min("start"), pl.max("end"))
        .sort("job", "start", "end")
    )
    return repeated.filter(pl.col("start") < pl.col("end").cum_max().shift().over("job"))


def _repeated_attempt(records: _ChunkRecords) -> pl.DataFrame:
    tables = list(map(records.of_repeated_jobs, (records.awards, records.starts, records.ends)))
    if not any(map(len, tables)):
        return tables[0]
    return pl.concat(t.filter(pl.struct(ATTEMPT).is_duplicated()).select("job") for t in tables)


def _unclosed(records: _ChunkRecords) -> pl.DataFrame:
    is_closed = (pl.col("ended_at") == pl.col("site")) & (pl.col("start") <= pl.col("end"))
    never_started = records.jobs_where(records.counts(records.ends) > records.counts(records.stays))
    return pl.concat([_unless(records.stays, is_closed).select("job"), never_started])


def _without_permission(records: _ChunkRecords) -> pl.DataFrame:
    grants = records.chunk.select(r.Granted, grantee="runner", granted="time")
    site, start = pl.col("site"), pl.col("start")
    is_own = (pl.col("home") == site) & (pl.col("awarded") <= start)
    is_granted = (pl.col("grantee") == site) & (pl.col("granted") <= start)
    starts = join_attempts(join_attempts(records.starts, records.awards), grants)
    return _unless(starts, (pl.col("awardee") == site) & (is_own | is_granted))


def _outlived_replacement(records: _ChunkRecords) -> pl.DataFrame:
    if records.replaced.is_empty():
        return records.replaced
    return records.stays.join(records.replaced, on=ATTEMPT).filter(
        pl.col("end") > pl.col("replaced")
    )


def _unfounded_result(records: _ChunkRecords) -> pl.DataFrame:
    results = records.outcomes.filter(pl.col("state").is_in(list(RESULTS.values())))
    last = np.zeros(len(records.chunk.jobs), np.int64)
    np.maximum.at(last, records.places(records.awards), records.awards["attempt"].to_numpy())
    is_last = last[records.places(results)] == results["attempt"].to_numpy()
    is_current = is_last | (records.count_for(results, records.awards) <= 1)
    checked = join_attempts(join_attempts(results, records.ends), records.replaced)
    endings = {state.value: ending.value for ending, state in RESULTS.items()}
    return _unless(
        checked,
        (pl.col("ending") == pl.col("state").replace(endings))
        & (pl.col("ended_at") == pl.col("credited"))
        & (pl.col("end") <= pl.col("settled"))
        & pl.Series(is_current)
        & pl.col("replaced").is_null(),
    )


def _wrong_failure(records: _ChunkRecords) -> pl.DataFrame:
    outcomes, own_limits = records.outcomes, records.own_limits
    losses = _where(records.replaced, np.isin(records.replaced["why"].to_numpy(), list(LOSSES)))
    fatal = np.full(len(records.chunk.jobs), records.max_replans + 1)
    fatal[records.places(own_limits)] = own_limits["fatal"].to_numpy()
    is_used_up = records.count_for(outcomes, losses) >= fatal[records.places(outcomes)]
    return _where(outcomes, is_used_up != (outcomes["state"].to_numpy() == State.FAILED))


def _ran_again(records: _ChunkRecords) -> pl.DataFrame:
    if records.own_limits.is_empty():
        return records.own_limits
    once = records.own_limits.filter(fatal=1)
    launched = records.stays.filter(pl.col("ending").ne_missing(Ending.RETURNED.value))
    return _where(once, records.count_for(once, launched) > 1)


def _outlived_cancel(records: _ChunkRecords) -> pl.DataFrame:
    cancelled = _where(records.outcomes, records.outcomes["state"].to_numpy() == State.CANCELLED)
    if cancelled.is_empty():
        return cancelled
    return records.stays.join(cancelled, on="job").filter(pl.col("end") > pl.col("settled"))


def _parts_not_together(records: _ChunkRecords) -> pl.DataFrame:
    """Find co-allocated jobs whose parts did not run together.

    Either a part started before all had reached their sites, or the job has a result although one
    of its parts did not finish.
    """
    if records.parts.is_empty():
        return records.parts
    queued = records.chunk.select(r.Queued, queued="time")
    parts = reduce(
        join_attempts, (records.awards, queued, records.stays, records.outcomes), records.parts
    )
    together = ["job", "first"]
    arrived = pl.when(pl.col("awardee") == pl.col("home")).then("awarded").otherwise("queued")
    has_result = pl.col("state").is_in([State.COMPLETED, State.TIMEOUT]).any().over(together)
    has_ended = pl.col("ending").is_in([Ending.COMPLETED, Ending.TIMEOUT]).fill_null(False)
    is_early = pl.col("start") < arrived.fill_null(NEVER).max().over(together)
    return parts.filter(is_early | (has_result & ~has_ended))


_JOB_RULES: dict[str, Callable[[_ChunkRecords], pl.DataFrame]] = {
    "lost, or given more than one outcome": _without_one_outcome,
    "not accepted exactly once": _not_accepted_once,
    "ran in two places at once": _overlapping,
    "an attempt was awarded, started or ended twice": _repeated_attempt,
    "an allocation lacks its start or its end": _unclosed,
    "started without home's award and grant on record": _without_permission,
    "still running after home replaced the attempt": _outlived_replacement,
    "the outcome is not the result of the current attempt": _unfounded_result,
    "failed before, or went on after, losing max_replans + 1 attempts": _wrong_failure,
    "started again, though it was not to be rerun": _ran_again,
    "still running after it counted as cancelled": _outlived_cancel,
    "its parts did not run together": _parts_not_together,
}


# The rules for sites follow. Each takes every stay of the run.


def _over_capacity(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Find the jobs that are running when a site first uses more slots than are up."""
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
    """Find the jobs that took an account past a hard cap of its share.

    A job that was already running when the cap was lowered is not at fault.
    """
    if not history.header.promises:
        return stays.clear()
    offenders = [stays.select("job").clear()]
    nodes = history.with_owners(stays.rename({"slots": "amount"}))
    disk = history.with_owners(history.disk_holdings())
    for promise in history.header.promises:
        if promise.resource == BANDWIDTH:
            continue
        own = (disk if promise.resource == DISK else nodes).filter(promise.covers())
        starts = own["start"].to_numpy()
        caps = np.array([np.inf if cap is None else cap * promise.whole for cap in promise.caps])
        in_use, before = in_use_at(starts, own, "amount"), in_use_at(starts - 1, own, "amount")
        is_over = in_use > caps[promise.period_at(starts)] + 1e-6
        offenders.append(own.filter(is_over & (in_use > before)).select("job"))
    return pl.concat(offenders)


def _over_limit(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Find the jobs that went past a limit that applies to them, by starting or by growing."""
    if history.claims is None or not history.header.caps:
        return stays.clear()
    alone = history.under_caps(stays).filter(pl.col("amount") > pl.col("most"), shared_by="")
    taken = history.usage_under_caps(stays)
    limit, amount = ["site", "shared_by"], pl.col("amount")
    # The changes in the use of each limit add up to zero. So a running sum is back at zero where
    # the next limit's rows begin, and one sum serves for all the limits.
    changes = pl.concat(
        [
            taken.select("job", *limit, "most", time="end", change=-amount, binds=False),
            taken.select("job", *limit, "most", time="start", change=amount, binds="binds"),
        ]
    )
    # A job that changes its size ends one stay and begins another. The two changes are added
    # together, so that the job is checked only if it grew.
    changes = changes.group_by("job", *limit, "most", "time").agg(
        pl.sum("change"), pl.col("binds").any()
    )
    # The order of starts within one instant is unknown. Jobs that are exempt from the limit are
    # counted last, so that their use cannot make another job seem to be over the limit.
    is_start = pl.col("change") > 0
    totals = changes.sort(*limit, "time", is_start, ~pl.col("binds"), "job").with_columns(
        total=pl.col("change").cum_sum()
    )
    over = totals.filter(is_start, "binds", pl.col("total") > pl.col("most"))
    return pl.concat([alone.select("job"), over.select("job")])


def _running_while_down(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    kills = history.select(r.Killed, site="peer", time="time", keeps="keeps_jobs")
    if kills.is_empty():
        return stays.clear()
    next_kill = stays.sort("start").join_asof(
        kills.drop(ATTEMPT).filter(pl.col("keeps") == 0).sort("time"),
        left_on="start",
        right_on="time",
        by="site",
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    return next_kill.filter(pl.col("time") < pl.col("end"))


def _started_while_out(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Find the jobs that started after a kill or a pause, and before their site was back.

    A job may start at the very instant of the kill or the pause.
    """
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


_SITE_RULES = {
    "started on a site that was down or paused": _started_while_out,
    "running on a site that was over its capacity": _over_capacity,
    "kept running through a kill of the site": _running_while_down,
    "took a VO, a group or a borrower past its hard cap": _over_cap,
    "ran past a limit of its queue, its QOS or its association": _over_limit,
}


# The rules for named nodes follow. They apply where it matters which nodes a job gets.


def _nodes(history: History) -> pl.DataFrame:
    """Return a row for each named node, with its site, its number there, its type and its sizes."""
    columns = dict.fromkeys(["site", "count", *_RESOURCES], pl.Int64)
    types = pl.DataFrame(history.header.node_types, columns, orient="row")
    nodes = types.with_row_index("type").with_columns(node=pl.int_ranges("count")).explode("node")
    return nodes.with_columns(node=pl.int_range(pl.len()).over("site"))


def _pools(history: History) -> pl.DataFrame:
    """Return each node's pools of GPUs, with their `size` in parts of a GPU and their `types`."""
    rows = [
        (number, pool, gpus * GPU_PARTS, types)
        for number, kind in enumerate(history.header.node_details)
        for pool, (gpus, types) in enumerate(kind.pools)
    ]
    columns = {"type": pl.UInt32(), "pool": pl.Int64(), "size": pl.Int64(), "types": _NAMES}
    pools = pl.DataFrame(rows, columns, orient="row")
    return _nodes(history).join(pools, "type").select(*_NODE, "pool", "size", "types")


def _holdings(stays: pl.DataFrame, history: History, record: type[r.Taken]) -> pl.DataFrame:
    return stays.join(history.select(record, node="node", amount="amount"), ATTEMPT)


def _past_size(
    stays: pl.DataFrame, amounts_taken: pl.DataFrame, sizes: pl.DataFrame
) -> pl.DataFrame:
    """Find the jobs whose start took a place past its `size`.

    A place is a node or a pool, numbered within its site. `amounts_taken` has the `amount` that
    each attempt took of each `place`. A place that `sizes` does not list has no room at all.
    """
    stays = stays.filter(pl.col("start") < pl.col("end")).join(row_ranges(amounts_taken), ATTEMPT)
    freed, taken = (
        stays.select("job", "site", "first", "last", time=time, sign=pl.lit(sign, pl.Int64))
        for time, sign in (("end", -1), ("start", 1))
    )
    changes = pl.concat([freed, taken]).sort("time", "sign", "job")
    places, amounts = (_buffer(amounts_taken[column]) for column in ("place", "amount"))
    past = [changes.clear()]
    for (site,), steps in changes.group_by("site"):
        own = sizes.filter(site=site)
        room = np.zeros(own["place"].to_numpy().max(initial=0) + 1, np.int64)
        room[own["place"].to_numpy()] = own["size"].fill_null(0)
        firsts, lasts, signs = (_buffer(steps[column]) for column in ("first", "last", "sign"))
        past.append(steps[overfilling_steps(firsts, lasts, signs, places, amounts, room.data)])
    return pl.concat(past)


def _buffer(numbers: pl.Series) -> memoryview:
    return numbers.cast(pl.Int64).to_numpy().data


def _overfilled(resource: str, stays: pl.DataFrame, history: History) -> pl.DataFrame:
    taken = history.select(_RESOURCES[resource], place="node", amount="amount")
    return _past_size(stays, taken, _nodes(history).select("site", place="node", size=resource))


def _past_pool_size(
    stays: pl.DataFrame, amounts_taken: pl.DataFrame, sizes: pl.DataFrame
) -> pl.DataFrame:
    """Call `_past_size` for pools, after giving each pool of each node one number as its place."""
    each = sizes["pool"].to_numpy().max(initial=0) + 1
    place = (
        pl.when(pl.col("pool") < each).then(pl.col("node") * each + pl.col("pool")).otherwise(-1)
    )
    taken = amounts_taken.with_columns(place=place, amount="parts")
    return _past_size(stays, taken, sizes.with_columns(place=place))


def _in_overfilled_pools(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Find the jobs that took more of a pool of GPUs than it has.

    A GPU that can be shared is a pool of its own. So this also finds a job that asked for a whole
    GPU but had to share it.
    """
    taken = history.pool_holdings()
    return _past_pool_size(stays, taken, _pools(history)) if len(taken) else taken


def _in_overfilled_tallies(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Find the jobs that oversubscribed a node further than their partition allows."""
    kinds = enumerate(history.header.node_details)
    rows = [(number, *tally) for number, kind in kinds for tally in enumerate(kind.tallies)]
    if not rows:
        return stays.clear()
    columns = {"type": pl.UInt32(), "pool": pl.Int64(), "size": pl.Int64()}
    sizes = _nodes(history).join(pl.DataFrame(rows, columns, orient="row"), "type")
    return _past_pool_size(stays, history.pool_holdings(of_tallies=True), sizes)


def _without_pools(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Find the jobs whose whole GPUs are not all on record in pools, on nodes that have pools."""
    if not any(kind.pools for kind in history.header.node_details):
        return stays.clear()
    whole = (
        history.pool_holdings()
        .group_by(*ATTEMPT, "node")
        .agg(in_pools=(pl.col("parts") // GPU_PARTS).sum())
    )
    taken = _holdings(stays, history, r.GpusTaken).join(_pools(history), _NODE, "semi")
    taken = taken.join(whole, [*ATTEMPT, "node"], "left")
    return taken.filter(pl.col("in_pools").fill_null(0) < pl.col("amount"))


def _with_wrong_gpus(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    if history.gpu_types is None or not (details := history.header.node_details):
        return stays.clear()
    stays = stays.with_columns(wanted=history.gpu_types.gather(stays["job"])).drop_nulls("wanted")
    types = pl.Series([kind.gpu_types for kind in details], dtype=_NAMES)
    nodes = _nodes(history).select(*_NODE, types=pl.lit(types).gather("type"))
    by_node = _holdings(stays, history, r.GpusTaken).join(nodes, _NODE)
    by_pool = stays.join(history.pool_holdings(), ATTEMPT).join(_pools(history), [*_NODE, "pool"])
    got = pl.concat(table.select("job", "wanted", "types") for table in (by_node, by_pool))
    wanted = pl.col("wanted").str.split(",").list.eval(pl.element().str.strip_chars())
    return got.filter(wanted.list.set_intersection("types").list.len() == 0)


def _with_part_of_a_core(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    threads = pl.Series([kind.threads for kind in history.header.node_details], dtype=pl.Int64)
    if not (threads > 1).any():
        return stays.clear()
    nodes = _nodes(history).select(*_NODE, threads=pl.lit(threads).gather("type"))
    taken = _holdings(stays, history, r.CpusTaken).join(nodes, _NODE)
    return taken.filter(pl.col("amount") % pl.col("threads") > 0)


def _without_nodes(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    named = stays.filter(pl.col("site").is_in([site for site, *_ in history.header.node_types]))
    taken = history.select(r.CpusTaken, cpus="amount")
    runs = row_ranges(taken)
    sums = np.add.reduceat(taken["cpus"].to_numpy(), runs["first"].to_numpy())
    cpus = runs.select(*ATTEMPT, cpus=sums).group_by(ATTEMPT).sum()
    return named.join(cpus, ATTEMPT, "left").filter(pl.col("cpus").ne_missing(pl.col("slots")))


def _on_a_failed_node(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    downs = history.select(r.NodeDown, site="peer", node="node", down="time").drop(ATTEMPT)
    if downs.is_empty():
        return stays.clear()
    ups = history.select(r.NodeUp, site="peer", node="node", up="time").drop(ATTEMPT)
    outages = downs.join_asof(
        ups, left_on="down", right_on="up", by=_NODE, strategy="forward", check_sortedness=False
    )
    both = _holdings(stays, history, r.CpusTaken).join(outages, _NODE)
    since = pl.max_horizontal("start", "down")
    return both.filter(since < pl.min_horizontal("end", pl.col("up").fill_null(NEVER)))


_NODE_RULES: dict[str, Callable[[pl.DataFrame, History], pl.DataFrame]] = {
    **{f"took more {name} than a node has": partial(_overfilled, name) for name in _RESOURCES},
    "took more of a GPU, or of a node's GPUs of one type, than there is": _in_overfilled_pools,
    "oversubscribed a node further than its partition may": _in_overfilled_tallies,
    "its GPUs on record do not say which they were": _without_pools,
    "got a GPU of another type than it named": _with_wrong_gpus,
    "took only some threads of a core": _with_part_of_a_core,
    "its nodes on record do not add up to its CPUs": _without_nodes,
    "running on a node that was down": _on_a_failed_node,
}
