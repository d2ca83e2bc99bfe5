"""Says in words why a job did not complete, for the column `reason` of jobs.csv."""

from collections.abc import Iterator

import polars as pl
from msgspec import structs

from peergrid.peers import records as r
from peergrid.peers.grid import SiteSpec
from peergrid.peers.records import State
from peergrid.policies.model.job import MONEY, Job
from peergrid.policies.model.shares.agreement import ALL_HOMES, BANDWIDTH, DISK, EPOCH, LENT, Limit
from peergrid.policies.model.shares.division import REST
from peergrid.policies.model.timebase import SECOND
from peergrid.policies.model.units import show_duration
from peergrid.scenarios.setup.long_jobs import limit_exceeded, time_limits
from peergrid.scenarios.setup.setup import Setup
from .caps import describe_cap, jobs_with_ids
from .history import History

_COUNT = pl.col("gpus").round(6).cast(pl.String).str.strip_suffix(".0")
_GPUS = pl.concat_str(_COUNT, "^gpu_type$", pl.lit("GPUs"), separator=" ", ignore_nulls=True)
# Each column names something that a job may need. Its entry has a test of whether the job needs it,
# and the words that describe the need.
_NODE_NEEDS = {
    "gpus": (pl.col("gpus") > 0, _GPUS),
    **{
        column: (pl.col(column) > 0, pl.format(text, pl.col(column).cast(pl.Int64)))
        for column, text in (("gpu_shards", "at home {} shards"), ("mps", "at home {} of MPS"))
    },
    "nodes": (pl.col("nodes") > 0, pl.format("an even share on each of {} nodes", "nodes")),
    "features": (pl.col("features") != "", pl.format("the features {}", "features")),
    "partition": (pl.col("partition") != "", pl.format("at home the partition {}", "partition")),
}


def reason(setup: Setup, refusals: dict[int, str], states: pl.Series) -> pl.Expr:
    """Return the column `reason` for some rows of jobs, whose states are `states`."""

    def need(column: str, text: str) -> pl.Expr:
        return pl.when(pl.col(column) > 0).then(pl.format(text, column))

    attributes = pl.col("requires").cast(pl.String).str.replace_all("\n", " ")
    needs = pl.concat_str(
        need("cpus", "{} CPUs"),
        *[
            pl.when(has).then(text)
            for c, (has, text) in _NODE_NEEDS.items()
            if c in setup.jobs.columns
        ],
        need("memory", "{} bytes of memory"),
        need("disk", "{} bytes of disk"),
        pl.when(attributes != "").then(attributes),
        *(["requirements"] if "requirements" in setup.jobs.columns else []),
        separator=" and ",
        ignore_nulls=True,
    )
    where = "any site within reach" if setup.grid.protocol.shares_jobs else "its home"
    if any(site.machine.admission for site in setup.grid.sites):
        where += " (with its queues, reservations and requirements)"
    clusters = filter(None, (site.machine.cluster for site in setup.grid.sites))
    if any(cluster.partitions[0].name for cluster in clusters):
        where += " (within its partitions' limits)"
    state, is_any_rejected = pl.col("state"), (states == State.REJECTED).any()
    # polars would build this text for every job, so it is left out unless some job needs it.
    misfit = pl.format(f"does not fit {where}: needs {{}}", needs) if is_any_rejected else None
    return (
        pl.when(state == State.TIMEOUT)
        .then(pl.lit("outlasted its estimate"))
        .when(pl.col("id").is_in(list(refusals)))
        .then(pl.col("id").replace_strict(refusals, default=None, return_dtype=pl.String))
        .when(state == State.REJECTED)
        .then(misfit)
        .when(state == State.FAILED)
        .then(pl.format("lost {} attempts", "losses"))
        .when(state == State.ERRED)
        .then(pl.lit("its command failed"))
        .when(state == State.CANCELLED)
        .then(pl.lit("a job that it waited for did not complete"))
        .when(state == State.STRANDED)
        .then(pl.lit("its home, its scheduler or every site that fits it is out of reach"))
    )


def refusals(setup: Setup, history: History, states: pl.Series) -> dict[int, str]:
    """Return a specific reason, by job id, for each rejected or cancelled job that has one.

    Any other job gets the general reason for its state from `reason`.
    """
    found = {}
    is_rejected, is_cancelled = states == State.REJECTED, states == State.CANCELLED
    admissions = filter(None, (site.machine.admission for site in setup.plan.grid.sites))
    if any(admission.agreement or admission.accounting for admission in admissions):
        for job in jobs_with_ids(setup, set(is_rejected.arg_true())):
            if why := _over_limit(setup, job) or _no_share(setup, job):
                found[job.id] = why
    if is_rejected.any():
        found = _over_time_limits(setup, set(is_rejected.arg_true())) | found
        vetoed = history.select(r.Vetoed)["job"]
        found |= dict.fromkeys(
            vetoed.filter(is_rejected.gather(vetoed)), "the protocol rejected it"
        )
    if is_cancelled.any():
        asked = history.select(r.CancelRequested)["job"]
        found |= dict.fromkeys(asked.filter(is_cancelled.gather(asked)), "its user cancelled it")
    if setup.grid.settings.coallocate:
        gathered = history.select(r.PartAwarded)["job"].unique()
        never = gathered.filter(states.gather(gathered) == State.REJECTED)
        found |= dict.fromkeys(never, "its parts never got to run together")
    if setup.grid.settings.has_deadlines_or_budgets:
        offers = history.select(r.Countered, deadline="deadline", budget="budget")
        for job, times, sums in offers.group_by("job").agg("deadline", "budget").rows():
            pairs = zip(times, sums, strict=True)
            nearest = ", or ".join(
                f"deadline {t // SECOND} with budget {_money(m)}" for t, m in pairs
            )
            found[job] = f"impossible within its deadline and budget: nearest is {nearest}"
    return found


def _over_time_limits(setup: Setup, rejected: set[int]) -> dict[int, str]:
    """Return a reason for each of these jobs that would fit its home but for a time limit."""
    found = {}
    for job, limit in exceeded_time_limits(setup, rejected):
        asked, most = (show_duration(t / SECOND) for t in (job.asked_of(job.estimate), limit))
        where = f", in the partition {job.request.partition}" if job.request.partition else ""
        found[job.id] = f"asks for {asked}, over the time limit of {most} at its home{where}"
    return found


def exceeded_time_limits(setup: Setup, ids: set[int]) -> Iterator[tuple[Job, int]]:
    """Yield each of these jobs that would fit its home but for a time limit, with that limit."""
    sites = setup.plan.grid.sites
    limits = [time_limits(site.machine) for site in sites]
    for job in jobs_with_ids(setup, ids) if ids and any(limits) else ():
        if limit := limit_exceeded(job, sites[job.home].machine, limits[job.home]):
            yield job, limit


def _money(millionths: int) -> str:
    return f"{millionths // MONEY}.{millionths % MONEY:06}".rstrip("0").rstrip(".")


def _over_limit(setup: Setup, job: Job) -> str | None:
    """Name the limit that bars the job at the first site that would otherwise take it.

    The job's home is tried first.
    """
    sites = setup.grid.sites
    for site in [sites[job.home], *(sites if setup.grid.protocol.shares_jobs else ())]:
        if bound := site.machine.barred_by(job):
            return f"over a limit even when alone: at {site.name}, {describe_cap(bound)}"
    return None


def _no_share(setup: Setup, job: Job) -> str | None:
    """Name the share that bars the job at the first site whose hardware could run it.

    The job's home is tried first.
    """
    sites = setup.grid.sites
    for site in [sites[job.home], *(sites if setup.grid.protocol.shares_jobs else ())]:
        machine, agreement = site.machine, site.machine.agreement
        if agreement and (width := structs.replace(machine, admission=None).width(job)):
            assert machine.admission
            if limit := machine.admission.obstacle(job, width, machine.duration(job, job.estimate)):
                share = _describe_share(limit, site, setup)
                return f"no share could ever admit it: at {site.name}, {share}"
            if agreement.periods:
                return f"no share could admit it: at {site.name}, no period that is left would do"
    return None


def _describe_share(limit: Limit, site: SiteSpec, setup: Setup) -> str:
    most, slots = max(limit.most), "nodes" if site.machine.whole_nodes else "CPUs"
    if limit.what == LENT:
        whose = "other homes" if limit.whose == ALL_HOMES else setup.grid.names[int(limit.whose)]
        return f"{whose} may borrow {most} {slots}"
    whose = {REST: "unlisted VOs", "": "all jobs"}.get(str(limit.whose), str(limit.whose))
    if limit.what == EPOCH:
        return f"{whose} may use {most // SECOND} {slots[:-1]}-seconds in an epoch"
    unit = {DISK: "bytes of disk", BANDWIDTH: "bandwidth"}.get(limit.what, slots)
    return f"{whose} may have {most} {unit}"
