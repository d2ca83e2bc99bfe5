"""Turns a live grid's history up to now into the result of a run. The grid may be up or down.

One moment is chosen as the end, and any later records are left out. The jobs that each home site
stores become that site's workload. Reports, the audit and replays then work as they do for a
simulation.

In a result each job has one outcome. So a job that was retried appears once for each time that it
was queued. Each of those times is a *run* of the job. The latest run keeps the job's name, such as
north-7, and the earlier runs are named north-7.1, north-7.2 and so on.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from msgspec import structs

from peergrid.peers import records as r
from peergrid.peers.live.requests import LiveState, StoredJob, grid_time, job_name
from peergrid.peers.outcome import Actor, Outcome, Traffic
from peergrid.peers.records import FIELDS, NOBODY, RESULTS, Ending, Row, State
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.readers.workloads import log
from peergrid.scenarios.result import Result
from peergrid.scenarios.results.findings import audited_findings
from peergrid.scenarios.results.folder import REPORT_FILE
from peergrid.scenarios.results.history import ATTEMPT, SCHEMA, History
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.running import add_baseline, result_of
from peergrid.scenarios.setup.own_code import own_orders, unloaded_code
from peergrid.scenarios.setup.setup import Setup, set_up
from peergrid.scenarios.spec.loading import Document, check
from .connection import Connection
from .layout import dated_document
from .state import StateFolder

_COLUMNS = (
    "id", "submit", "runtime", "estimate", "cpus", "memory", "input", "output",
    "user", "vo", "queue", "priority", "requires", "gpus", "after", "not_before",
)  # fmt: skip


class LiveHistory:
    """The history of the grid in a state folder. `result` holds that history as a `Result`."""

    def __init__(self, folder: Path) -> None:
        began = time.perf_counter(), time.process_time()
        self._sites = sites = Connection(StateFolder(folder))
        answering = sites.conditions()
        # The end is fixed before any site is read. The sites' clocks may be ahead of this
        # machine's.
        end = max([grid_time(sites.config.epoch), *(c.state.clock for c in answering.values())])
        answers, problems = sites.read_all("state", "history", "earlier_runs", "stored_jobs")
        states: dict[int, LiveState] = {site: answer[0] for site, answer in answers.items()}
        if not answering:
            end = max([end, *(state.clock for state in states.values())])
        records = _records(b"".join(answer[1] for answer in answers.values()), end)
        stored_jobs, self._names, records = as_separate_jobs(
            [stored for answer in answers.values() for stored in answer[3]],
            [stored for answer in answers.values() for stored in answer[2]],
            records,
            sites.names,
        )
        stored_jobs = [stored for stored in stored_jobs if stored.job.submit <= end]
        records = _with_unrecorded_jobs(records, stored_jobs, end)
        losses = {site: state.loss for site, state in states.items() if state.loss}
        losses |= dict.fromkeys(problems, end)
        self.notices = [f"{sites.names[site]} is left out: {why}" for site, why in problems.items()]
        if losses:
            stored_jobs = self._without_losses(stored_jobs, records, losses)
        if not stored_jobs:
            raise InputError(f"{folder}: no job has been submitted to this grid yet")
        last_seen = {site: end if site in answering else s.clock for site, s in states.items()}
        self.notices += _assumed(records, set(states) - set(answering), self._names)
        records = _with_open_ends(records, stored_jobs, last_seen, end)
        self._logs = self._workloads(stored_jobs, end)

        setup = self._set_up(stored_jobs)
        rows = {NOBODY: NOBODY} | {stored.job.id: row for row, stored in enumerate(stored_jobs)}
        records = records.filter(pl.col("job").is_in(list(rows)))
        recorder = Recorder(setup)
        recorder(records.with_columns(pl.col("job").replace(rows)).to_numpy(order="c").tobytes())
        outcome = Outcome(
            end,
            sum(
                (Traffic(state.sent, own_bytes=state.own_bytes) for state in states.values()),
                Traffic(),
            ),
            [
                Actor([s], str(sites.config.members[s].host), [states[s].pid or 0])
                for s in answering
            ],
            unplanned_deaths=len(records.filter(kind=r.Restarted.kind, value=1)),
            notices=self.notices,
        )
        history = recorder.history(end)
        self._drop_cluster_nodes(history)
        findings = audited_findings(setup, history, outcome)
        self.result: Result = result_of(setup, findings, outcome, "live", began)

    def report(self) -> Path:
        """Writes the result and its report in the state folder, and returns the report's path.

        It also writes the workload files that the result's scenario names.
        """
        folder = self._sites.state.path
        notices = self.result.summary["notices"]
        if orders := own_orders(self.result._setup.scenario):
            notices.append(f"there are no waits alone, since they would run {some(orders)}")
        else:
            add_baseline(self.result, read=self._read)
            notices.append("waits alone are simulated; the others were real")
        try:
            for path, jobs in self._logs.items():
                path.parent.mkdir(exist_ok=True)
                jobs.write_parquet(path)
        except OSError as error:
            raise RunError(f"cannot write the results in {folder}: {error}") from None
        self.result.save(folder, report=True)
        return folder / REPORT_FILE

    def _without_losses(
        self, stored_jobs: list[StoredJob], records: pl.DataFrame, losses: dict[int, int]
    ) -> list[StoredJob]:
        """Returns the jobs whose records are complete, and adds a notice about the other jobs.

        The audit would find false faults in a job that lacks some records. `losses` maps each site
        that lacks records to the time up to which they are missing.
        """
        affected = _affected(records, stored_jobs, losses)
        sites = some(self._sites.names[site] for site in losses)
        self.notices.append(
            f"records of {sites} are missing, so the jobs "
            f"in them are left out, and {len(affected):,} that they bear on"
        )
        if not (kept := [stored for stored in stored_jobs if stored.job.id not in affected]):
            raise RunError("no job is left to look at:\n  " + "\n  ".join(self.notices))
        return kept

    def _set_up(self, stored_jobs: list[StoredJob]) -> Setup:
        """Sets up the grid's scenario as for a simulation, with the real jobs as its workloads."""
        config = self._sites.config
        document = dated_document(config)
        for path in self._logs:
            document["site"][int(path.stem)]["workload"] = {"file": str(path)}
        if any((stored.job.terms or PLAIN).priority for stored in stored_jobs):
            _heed_priorities(document)
        scenario = check(document, config.source, {})
        setup = set_up(scenario, self._read, code=unloaded_code(scenario, config.metrics))
        has_run = pl.concat(self._logs.values())["runtime"] > 0
        return replace(setup, jobs=setup.jobs.with_columns(pl.col("runtime") * has_run))

    def _drop_cluster_nodes(self, history: History) -> None:
        """Removes the nodes of each Slurm site from the history.

        Only Slurm knows which of those nodes a job ran on.
        """
        if not (clusters := self._sites.config.clusters):
            return
        node_types = history.header.node_types
        node_types[:] = [kind for kind in node_types if kind[0] not in clusters]
        details = history.header.node_details
        details[:] = [kind for kind in details if kind.site not in clusters]
        names = some(self._sites.names[site] for site in clusters)
        self.notices.append(
            f"of {names}, only this grid's use of CPUs "
            "is on record, and not their nodes, their GPUs or other people's jobs"
        )

    def _read(self, path: Path, reading: log.Reading) -> log.Log:
        """Returns a home's workload from memory, in place of the usual reader of workload files.

        The usual reader would drop the jobs that never ran.
        """
        return log.Log(path, self._logs[path])

    def _workloads(self, stored_jobs: list[StoredJob], end: int) -> dict[Path, pl.DataFrame]:
        """Returns a workload for each home, under the path at which `report` saves it."""
        sites, by_home = self._sites, dict[int, list[tuple[object, ...]]]()
        names = {stored.job.id: self._names[stored.job.id] for stored in stored_jobs}
        for stored in stored_jobs:
            job, terms, exit_status = stored.job, stored.job.terms or PLAIN, stored.exit_status
            runtime, limit = 0.0, job.asked_of(job.estimate)
            if exit_status and stored.state in RESULTS.values() and not _is_open(stored, end):
                assert stored.site is not None
                speed = sites.config.scenario["site"][stored.site]["speed"] / job.speed
                runtime = max(1, (exit_status.ended - exit_status.started) * speed)
                if stored.state is State.TIMEOUT:  # The job must time out in a replay too.
                    runtime = max(runtime, limit + 1)
                else:
                    runtime = min(runtime, limit)
            by_home.setdefault(job.home, []).append(
                (
                    names[job.id],
                    job.submit / SECOND,
                    round(runtime) / SECOND,
                    limit / SECOND,
                    job.request.cpus,
                    job.request.memory,
                    job.input,
                    job.output,
                    terms.user,
                    terms.account or None,
                    terms.queue or None,
                    terms.priority or None,
                    "\n".join(map("=".join, job.request.requires)) or None,
                    job.request.gpus or None,
                    "\n".join(names[id_] for id_ in stored.parents if id_ in names) or None,
                    terms.not_before / SECOND or None,
                )
            )
        schema = {column: log.SCHEMA[column] for column in _COLUMNS}
        return {
            sites.state.path / f"workloads/{home}.parquet": pl.DataFrame(rows, schema, orient="row")
            for home, rows in by_home.items()
        }


def _records(packed: bytes, end: int) -> pl.DataFrame:
    rows = np.frombuffer(packed, np.int64).reshape(-1, len(FIELDS))
    return pl.DataFrame(dict(zip(FIELDS, rows.T, strict=True))).filter(pl.col("time") <= end)


def _is_open(stored: StoredJob, end: int) -> bool:
    return stored.ended is None or stored.ended > end


def _heed_priorities(document: Document) -> None:
    """Changes each `fcfs` queue order to `priority`, so that a replay heeds jobs' priorities.

    Under `fcfs`, a live site heeds priorities, but a simulated site does not.
    """
    for table in (document, *document["site"]):
        if table.get("scheduler", {}).get("order") == "fcfs":
            table["scheduler"]["order"] = "priority"


def _with_unrecorded_jobs(
    records: pl.DataFrame, stored_jobs: list[StoredJob], end: int
) -> pl.DataFrame:
    """Adds records for the jobs that wait in a home's backlog, or were cancelled there.

    The *backlog* holds the jobs that a home has stored but has not yet tried to place. Such jobs
    have no records. Any other job without records is left as it is, for the audit to find.
    """
    known = set(records["job"])
    more: list[Row] = []
    for stored in stored_jobs:
        if stored.job.id in known:
            continue
        job, is_open = stored.job, _is_open(stored, end)
        if is_open or (stored.is_cancelled and stored.site is None):
            more.append(r.Accepted(job.id, 0).row(job.submit, job.home))
        if stored.ended and not is_open and stored.is_cancelled and stored.site is None:
            outcome = r.Concluded(job.id, 0, NOBODY, State.CANCELLED)
            more += (
                one.row(stored.ended, job.home) for one in (r.CancelRequested(job.id), outcome)
            )
    return pl.concat([records, pl.DataFrame(more, SCHEMA, orient="row")])


def _affected(
    records: pl.DataFrame, stored_jobs: list[StoredJob], losses: dict[int, int]
) -> set[int]:
    """Returns the jobs that were at a site during the time for which it has lost its records."""
    awards = records.filter(kind=r.Awarded.kind)["job", "other", "time"].rows()
    stays = [*awards, *((t.job.id, t.job.home, t.job.submit) for t in stored_jobs)]
    return {job for job, site, time in stays if site in losses and time <= losses[site]}


def _open_stays(records: pl.DataFrame) -> pl.DataFrame:
    """Returns the start record of each attempt that has no end record.

    A *stay* is the time from an attempt's start record to its end record.
    """
    ended = records.filter(kind=r.Ended.kind)
    return records.filter(kind=r.Started.kind).join(ended, ATTEMPT, "anti")


def _assumed(records: pl.DataFrame, silent: set[int], names: dict[int, str]) -> list[str]:
    """Returns a notice if any jobs have an attempt that nobody saw end."""
    unseen = _open_stays(records).filter(pl.col("peer").is_in(list(silent)))["job"]
    jobs = sorted({*records.filter(kind=r.EndAssumed.kind)["job"], *unseen})
    assumption = (
        "nobody saw an attempt of these jobs end, so it is only assumed that it ended in time"
    )
    named = [names[job] for job in jobs if job in names]
    return [f"{assumption}: {some(named)}"] if named else []


def _with_open_ends(
    records: pl.DataFrame, stored_jobs: list[StoredJob], last_seen: dict[int, int], end: int
) -> pl.DataFrame:
    """Adds a closing record for each attempt or job that is still running or queued.

    These records let the audit tell unfinished work from work that was lost.
    """
    stays = _open_stays(records)
    grants = records.filter(kind=r.DeadlineSet.kind).join(
        stays, ATTEMPT, "semi", maintain_order="left"
    )
    deadlines = {(job, attempt): until for job, attempt, until in grants[*ATTEMPT, "value"].rows()}
    evictions = records.filter(kind=r.Evicted.kind).join(stays, ATTEMPT, "semi")
    # An evicted attempt counts as running only until its eviction, when other jobs got its CPUs.
    for job, attempt, evicted in evictions[*ATTEMPT, "time"].rows():
        deadlines[job, attempt] = min(evicted, deadlines.get((job, attempt), end))
    more: list[Row] = []
    for start, site, job, attempt in stays["time", "peer", *ATTEMPT].rows():
        until = max(start, min(end, last_seen[site], deadlines.get((job, attempt), end)))
        more.append(r.Ended(job, attempt, Ending.RUNNING).row(until, site))
    running = set(stays["job"])
    for job in (stored.job for stored in stored_jobs if _is_open(stored, end)):
        state = State.RUNNING if job.id in running else State.QUEUED
        more.append(r.Concluded(job.id, 0, NOBODY, state).row(end, job.home))
    return pl.concat([records, pl.DataFrame(more, SCHEMA, orient="row")])


def as_separate_jobs(
    latest: list[StoredJob], earlier: list[StoredJob], records: pl.DataFrame, sites: list[str]
) -> tuple[list[StoredJob], dict[int, str], pl.DataFrame]:
    """Gives each earlier run of a retried job an id of its own.

    Returns all the jobs in order of home and submit time, their names by id, and the records with
    the new ids.
    """
    names = {stored.job.id: job_name(sites, stored.job.id) for stored in latest}
    if not earlier:
        return latest, names, records
    # This maps the real id of each retried job to the job's runs, in order.
    runs: dict[int, list[StoredJob]] = {}
    ends = []
    for new_id, stored in enumerate(earlier, max(names) + 1):
        job = stored.job
        runs.setdefault(job.id, []).append(stored)
        names[new_id] = f"{names[job.id]}.{len(runs[job.id])}"
        ends.append((job.id, new_id, stored.attempt, stored.ended))
        stored.job = structs.replace(job, id=new_id)
    for stored in latest:
        if stored.job.id in runs:
            runs[stored.job.id].append(stored)

    def run_followed(parent: int, child: StoredJob) -> int:
        begun = (
            run for run in runs.get(parent, [])[::-1] if run.job.submit <= (child.ended or NEVER)
        )
        return next((run.job.id for run in begun), parent)

    for stored in (*earlier, *latest):
        if runs.keys() & (after := stored.parents):
            stored.job = stored.job.with_terms(after=tuple(run_followed(p, stored) for p in after))
    stored_jobs = sorted((*earlier, *latest), key=lambda one: (one.job.home, one.job.submit))
    return stored_jobs, names, _with_new_ids(records, ends)


def _with_new_ids(
    records: pl.DataFrame, ends: list[tuple[int, int, int, int | None]]
) -> pl.DataFrame:
    """Gives each record the id of the run that it belongs to.

    A runner may write about an attempt after its job has ended. So a record about an attempt is
    matched to a run by the attempt's number. Any other record is matched by its time.
    """
    runs = pl.DataFrame(ends, dict.fromkeys(["job", "id", "last", "ended"], pl.Int64), orient="row")
    is_of_attempt = (pl.col("attempt") > 0) & (pl.col("kind") != r.Concluded.kind)
    is_within = (
        pl.when(is_of_attempt)
        .then(pl.col("attempt") <= pl.col("last"))
        .otherwise(pl.col("time") <= pl.col("ended"))
    )
    numbered = records.with_row_index()
    first = numbered.join(runs, "job").filter(is_within).group_by("index").agg(pl.min("id"))
    renamed = numbered.join(first, "index", "left", maintain_order="left")
    return renamed.with_columns(job=pl.coalesce("id", "job")).select(records.columns)
