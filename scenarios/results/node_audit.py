"""The audit's rules for named nodes. Each takes every stay, and gives those at fault."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from peergrid.peers import records as r
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import NEVER
from .filling import past_room
from .history import ATTEMPT, History, runs_of

_RESOURCES = dict(zip(("CPUs", "GPUs", "memory"), r.TAKEN, strict=True))
_NODE = ["site", "node"]
_NAMES = pl.List(pl.String)


def _nodes(history: History) -> pl.DataFrame:
    columns = dict.fromkeys(["site", "count", *_RESOURCES], pl.Int64)
    types = pl.DataFrame(history.header.node_types, columns, orient="row")
    nodes = types.with_row_index("type").with_columns(node=pl.int_ranges("count")).explode("node")
    return nodes.with_columns(node=pl.int_range(pl.len()).over("site"))


def _pools(history: History) -> pl.DataFrame:
    """Each node's pools, with their `size` in parts of a GPU and the `types` that they are of."""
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


def _past_size(stays: pl.DataFrame, held: pl.DataFrame, sizes: pl.DataFrame) -> pl.DataFrame:
    """The jobs whose start took a place past its `size`. One that does not exist has nothing.

    A place is a number within a site, and an attempt has `held` an `amount` of some.
    """
    stays = stays.filter(pl.col("start") < pl.col("end")).join(runs_of(held), ATTEMPT)
    freed, taken = (
        stays.select("job", "site", "first", "last", time=time, sign=pl.lit(sign, pl.Int64))
        for time, sign in (("end", -1), ("start", 1))
    )
    changes = pl.concat([freed, taken]).sort("time", "sign", "job")
    places, amounts = (_buffer(held[column]) for column in ("place", "amount"))
    past = [changes.clear()]
    for (site,), steps in changes.group_by("site"):
        own = sizes.filter(site=site)
        room = np.zeros(own["place"].to_numpy().max(initial=0) + 1, np.int64)
        room[own["place"].to_numpy()] = own["size"].fill_null(0)
        firsts, lasts, signs = (_buffer(steps[column]) for column in ("first", "last", "sign"))
        past.append(steps[past_room(firsts, lasts, signs, places, amounts, room.data)])
    return pl.concat(past)


def _buffer(numbers: pl.Series) -> memoryview:
    return numbers.cast(pl.Int64).to_numpy().data


def _overfilled(resource: str, stays: pl.DataFrame, history: History) -> pl.DataFrame:
    held = history.select(_RESOURCES[resource], place="node", amount="amount")
    return _past_size(stays, held, _nodes(history).select("site", place="node", size=resource))


def _past_pool_size(stays: pl.DataFrame, held: pl.DataFrame, sizes: pl.DataFrame) -> pl.DataFrame:
    each = sizes["pool"].to_numpy().max(initial=0) + 1
    place = (
        pl.when(pl.col("pool") < each).then(pl.col("node") * each + pl.col("pool")).otherwise(-1)
    )
    held = held.with_columns(place=place, amount="parts")
    return _past_size(stays, held, sizes.with_columns(place=place))


def _in_overfilled_pools(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """A whole GPU fills its pool if it can be shared, so this also finds one that was shared."""
    held = history.pool_holdings()
    return _past_pool_size(stays, held, _pools(history)) if len(held) else held


def _in_overfilled_tallies(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    kinds = enumerate(history.header.node_details)
    rows = [(number, *tally) for number, kind in kinds for tally in enumerate(kind.tallies)]
    if not rows:
        return stays.clear()
    columns = {"type": pl.UInt32(), "pool": pl.Int64(), "size": pl.Int64()}
    sizes = _nodes(history).join(pl.DataFrame(rows, columns, orient="row"), "type")
    return _past_pool_size(stays, history.pool_holdings(of_tallies=True), sizes)


def _without_pools(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    """Where nodes have pools, a job's whole GPUs must each be on record in one, and be whole."""
    if not any(kind.pools for kind in history.header.node_details):
        return stays.clear()
    whole = (
        history.pool_holdings()
        .group_by(*ATTEMPT, "node")
        .agg(in_pools=(pl.col("parts") // GPU_PARTS).sum())
    )
    held = _holdings(stays, history, r.GpusTaken).join(_pools(history), _NODE, "semi")
    held = held.join(whole, [*ATTEMPT, "node"], "left")
    return held.filter(pl.col("in_pools").fill_null(0) < pl.col("amount"))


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
    held = _holdings(stays, history, r.CpusTaken).join(nodes, _NODE)
    return held.filter(pl.col("amount") % pl.col("threads") > 0)


def _without_nodes(stays: pl.DataFrame, history: History) -> pl.DataFrame:
    named = stays.filter(pl.col("site").is_in([site for site, *_ in history.header.node_types]))
    taken = history.select(r.CpusTaken, cpus="amount")
    runs = runs_of(taken)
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


NODE_RULES: dict[str, Callable[[pl.DataFrame, History], pl.DataFrame]] = {
    **{f"took more {name} than a node has": partial(_overfilled, name) for name in _RESOURCES},
    "took more of a GPU, or of a node's GPUs of one type, than there is": _in_overfilled_pools,
    "oversubscribed a node further than its partition may": _in_overfilled_tallies,
    "its GPUs on record do not say which they were": _without_pools,
    "got a GPU of another type than it named": _with_wrong_gpus,
    "took only some threads of a core": _with_part_of_a_core,
    "its nodes on record do not add up to its CPUs": _without_nodes,
    "running on a node that was down": _on_a_failed_node,
}
