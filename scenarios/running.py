"""Runs one scenario on one engine, and makes its result.

A run has three steps. `prepare` sets the scenario up for the engine. `simulate` runs it, and then
audits and sums up its history. `finish_run` saves the result and compares it with a run under
`local`. The public `run` does all three, and commands and experiments call the steps themselves.

A result is saved before anything more is made from it, so that a later failure cannot lose it.

A result's *verdict* says how far it can be trusted, by how well the simulated waits fit those in
the logs. Its *baseline* is a run of the same jobs under the policy `local`, where no site shares.
Its *gain* is the share by which the mean wait falls from the baseline's, and is stated as a range.
"""

import os
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from peergrid.peers.faults import MESSAGE_FAULTS
from peergrid.peers.outcome import Outcome, Progress, Watcher
from peergrid.peers.ray.launcher import needs_private_ray
from peergrid.peers.simulation.windows import run_inline
from peergrid.policies.protocols.own.code import PolicyError
from peergrid.policies.protocols.registry import BASELINE
from peergrid.policies.protocols.settings import Settings
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.results.changes import WORSE_OFF
from peergrid.scenarios.results.energy import ENERGY_FIGURES
from peergrid.scenarios.results.findings import Findings, audited_findings, closed_history
from peergrid.scenarios.results.folder import RUN_FILES, SCENARIO_FILE, check_writable
from peergrid.scenarios.results.gain import (
    NO_RANGE,
    gain_range,
    notes_on,
    paired,
    partitions_note,
    plain_gain,
    sites_that_gain,
)
from peergrid.scenarios.results.messages import MessageLog
from peergrid.scenarios.results.provenance import changes_since_result, provenance
from peergrid.scenarios.results.recorder import Recorder
from peergrid.scenarios.results.summary import is_shared
from peergrid.scenarios.results.trust import add_trust
from peergrid.scenarios.results.workflow_words import WORKFLOW_FIGURES
from peergrid.scenarios.setup.actor_memory import check_memory
from peergrid.scenarios.setup.delays import Delays, delays_in_logs, may_escape_caps, with_delays
from peergrid.scenarios.setup.drawing import HERE, Workers
from peergrid.scenarios.setup.engines import (
    actors_to_draw,
    bytes_per_actor,
    group_peers,
    parse_actors,
    suits_a_mesh,
    with_time_scale,
)
from peergrid.scenarios.setup.open_partitions import has_closed_partitions, with_open_partitions
from peergrid.scenarios.setup.own_code import own_orders
from peergrid.scenarios.setup.sampling import periods_of, sample_of
from peergrid.scenarios.setup.setup import Setup, set_up
from peergrid.scenarios.spec.loading import Loadable, as_scenario, revise
from peergrid.scenarios.spec.own import label
from peergrid.scenarios.spec.schema import Scenario
from .actors import Actors
from .errors import InputError, RunError, later_step, unknown
from .progress import progress_bar
from .result import Result, make_report
from .summing_up import SharedRecorder, is_worth_sharing_out

ENGINES = ("ray", "inline", "realtime")
SAVING = "saving, and runs to compare"  # This labels the progress of `save_and_compare`.


@dataclass(frozen=True)
class Options:
    """How a scenario is run: the checked values of `run`'s arguments of these names."""

    engine: str = "ray"
    actors: str | int = "auto"
    time_scale: float | None = None
    address: str | None = None
    trace: bool = False

    def __post_init__(self) -> None:
        if self.engine not in ENGINES:
            raise InputError(f"--engine: {unknown('engine', self.engine, ENGINES)}")
        if self.trace and self.engine == "realtime":
            raise InputError(
                "--trace does not work on realtime, where an actor that dies takes with it all "
                "that is not in its journal: use --engine ray, whose kills are real too, or inline"
            )
        object.__setattr__(self, "actors", parse_actors(self.actors))


def run(
    scenario: Loadable,
    *,
    engine: str = "ray",
    actors: str | int = "auto",
    time_scale: float | None = None,
    address: str | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    report: bool = True,
    trace: bool = False,
    progress: bool | None = None,
) -> Result:
    """Run a scenario, as `peergrid run` does, and return its `Result`.

        scenario = peergrid.load("demo", set={"grid.policy": "pool"})
        result = peergrid.run(scenario, engine="inline")
        print(result.summary["mean_wait"])

    - `scenario` is what `peergrid.load` returns, or a dict or a file for it to load.
    - `engine` says what runs the sites. `"ray"` runs them in Ray actors, and `"inline"` runs them
      in this process, with the same schedule. `"realtime"` runs them in Ray actors on the wall
      clock.
    - `actors` is how many Ray actors share the sites: `"auto"`, `"per-site"` or a number.
    - `time_scale` is how many seconds of the scenario pass in each real second, on `"realtime"`.
    - `address` names a Ray cluster to join, as `RAY_ADDRESS` does. With neither, a private Ray is
      started for the run. A Ray that is already started in this process is always used instead.
    - `seed` replaces the scenario's seed.
    - `out` is the folder for the result's files. Without it, no files are written.
    - `report` matters only with `out`. Unless it is false, the same jobs are also run under `local`
      for comparison, and `report.html` is written.
    - `trace` records every message in `result.messages`. It changes no other result, and does not
      work on `"realtime"`.
    - `progress` says whether a bar is shown. By default, it is shown only in a notebook. `True`
      shows it on a terminal too.

    Notices about the run are not printed, but are listed in `result.summary["notices"]`.

    Raises `InputError` for bad input, before anything runs, and `RunError` if the run or its audit
    fails. A result that fails its audit is still saved in `out`.
    """
    options = Options(engine, actors, time_scale, address, trace)
    if out is not None:
        check_writable(Path(out), RUN_FILES)
    scenario = as_scenario(scenario, seed)
    read = reader_for(will_compare=report and out is not None)
    with Actors(address, will_save=out is not None) as own:
        setup = prepare(scenario, options, read, own)
        with progress_bar(run_title(scenario, engine), len(setup.jobs), progress) as bar:
            result = simulate(setup, options, bar, own)
    with progress_bar(SAVING, len(setup.jobs), out is not None and progress) as bar:
        return finish_run(result, out, report, read, bar)


def run_title(scenario: Scenario, engine: str) -> str:
    return f"{label(scenario.grid.policy)} on {engine}"


def reader_for(will_compare: bool) -> Reader | None:
    """Return a reader that keeps the logs, if the run under `local` will need them again."""
    return cache(read_log) if will_compare else None


def finish_run(
    result: Result,
    out: str | os.PathLike[str] | None,
    report: bool,
    read: Reader | None = None,
    progress: Progress = lambda done: None,
) -> Result:
    """Add the verdict, save the result if there is an `out`, and raise if it failed its audit.

    A result that fails its audit is saved too, so that it can be examined.
    """
    if out is None:
        add_verdict(result)
    else:
        save_and_compare(result, Path(out), report, progress, read)
    require_clean_audit(result)
    return result


def save_and_compare(
    result: Result,
    folder: Path,
    report: bool,
    progress: Progress = lambda done: None,
    read: Reader | None = None,
) -> None:
    """Save the result, and then add its verdict to the saved files.

    If `report` is true, also run the comparison with `local` and write report.html.
    """
    result.save(folder)
    # `peergrid report` runs no code that a folder names, so it cannot repeat a comparison that
    # needs the user's own queue order. In that case an error suggests `peergrid run`.
    rerun = ("run", str(folder / SCENARIO_FILE)) if own_orders(result._setup.scenario) else ()
    with later_step("the comparison with local and with the logs", folder, *rerun):
        add_verdict(result)
        if report:
            add_baseline(result, progress, read)
        result._save_comparison(folder)
    if report:
        make_report(folder)


def prepare(
    scenario: Scenario, options: Options, read: Reader | None = None, actors: Actors | None = None
) -> Setup:
    """Set the scenario up, and fit its plan to the engine.

    If there are `actors`, they draw the jobs of a grid with many sites.
    """
    is_private, workers = needs_private_ray(options.address), HERE
    if actors and options.engine == "ray":
        workers = Workers(actors_to_draw(options.actors), actors.map)
    setup = set_up(scenario, read, workers=workers)
    setup.diagnostics.notices.extend(changes_since_result(scenario))
    if options.engine == "inline":
        return setup
    # A process that restarts on the wall clock could not learn which sites had been cut off.
    if options.engine == "realtime" and any(
        fault.kind in MESSAGE_FAULTS for fault in setup.plan.role_faults
    ):
        raise InputError(
            f"{scenario.source}: a partition or loss cannot strike a role on the realtime engine: "
            "name a site, or use another engine"
        )
    groups, notice = group_peers(setup, options.actors, in_windows=options.engine == "ray")
    if is_private:
        check_memory(len(groups), bytes_per_actor(setup), "use fewer with --actors N")
    if notice:
        setup.diagnostics.notices.append(notice)
    setup = replace(setup, plan=replace(setup.plan, groups=groups))
    if options.engine == "realtime":
        return with_time_scale(setup, options.time_scale)
    return replace(setup, plan=replace(setup.plan, is_mesh=suits_a_mesh(setup)))


def execute(setup: Setup, options: Options, progress: Progress = lambda done: None) -> Result:
    """Simulate and add the verdict, for callers that do not save the result."""
    result = simulate(setup, options, progress)
    add_verdict(result)
    return result


def simulate(
    setup: Setup,
    options: Options,
    progress: Progress = lambda done: None,
    actors: Actors | None = None,
) -> Result:
    """Run the plan on the engine, and return its audited result, as yet without a verdict.

    Pass the `actors` that `prepare` was given, so that the same processes go on.
    """
    with nullcontext(actors) if actors else Actors(options.address) as own:
        return _simulate_with(own, setup, options, progress)


def _simulate_with(actors: Actors, setup: Setup, options: Options, progress: Progress) -> Result:
    began = time.perf_counter(), time.process_time()
    plan = replace(setup.plan, traces=options.trace, is_watched=isinstance(progress, Watcher))
    log = MessageLog(setup) if options.trace else None
    is_for_actors = options.engine == "ray" and is_worth_sharing_out(plan)
    plan = replace(plan, compresses_records=is_for_actors)
    records = SharedRecorder(setup, actors) if is_for_actors else Recorder(setup)
    try:
        if options.engine == "inline":
            outcome = run_inline(plan, records, progress, log)
        elif options.engine == "realtime":
            outcome = actors.run_in_real_time(plan, records, progress)
        else:
            outcome = actors.run(plan, records, progress, log)
    except PolicyError as error:
        raise policy_failure(setup, error) from error
    messages = log.finish(outcome.end) if log else None
    if isinstance(records, Recorder):
        setup, history, outcome = closed_history(setup, records, outcome)
        findings = audited_findings(setup, history, outcome)
    else:
        findings = records.findings(outcome)
    result = result_of(setup, findings, actors.with_costs(outcome), options.engine, began)
    result._messages = messages
    return result


def result_of(
    setup: Setup, findings: Findings, outcome: Outcome, engine: str, began: tuple[float, float]
) -> Result:
    """Make the result of an engine that has stopped.

    `began` holds the values of `time.perf_counter` and `time.process_time` at the run's start.
    """
    findings.summary["run"] = _about_run(setup, findings, engine, outcome, began)
    return Result(setup, findings, add_baseline)


def add_verdict(result: Result) -> None:
    """Add `trust` to the summary, unless it is there already.

    Only waits under `local` can be checked against the logs. So a run that shared jobs is not
    checked against them until `add_baseline` makes its verdict again.
    """
    if "trust" in result.summary:
        return
    setup, shares = result._setup, is_shared(result.summary)
    is_alone = not (shares or setup.grid.protocol.pools_machines)
    add_trust(result.summary, setup, result._times()["wait"] if is_alone else None, shares)


def run_alone(
    scenario: Scenario, progress: Progress = lambda done: None, read: Reader | None = None
) -> Result:
    """Run the same jobs under `local`, on the inline engine."""
    inline = Options("inline")
    return simulate(prepare(without_sharing(scenario), inline, read), inline, progress)


def without_sharing(scenario: Scenario) -> Scenario:
    """Return the scenario under `local`, with the default selector.

    `local` never calls a selector, but a selector that the user wrote would still be loaded, and
    loading it runs the user's code.
    """
    return revise(scenario, {"grid.policy": BASELINE, "grid.selector": Settings().selector})


def add_baseline(
    result: Result, progress: Progress = lambda done: None, read: Reader | None = None
) -> None:
    """Run the same jobs under `local`, and add the comparison to a result that shared jobs."""
    if not is_shared(result.summary):
        return
    alone = run_alone(result._setup.scenario, progress, read)
    waits = {name: {"mean_wait": s["mean_wait"]} for name, s in alone.summary["sites"].items()}
    means = {key: alone.summary[key] for key in ("ran_share", "mean_wait", "mean_response")}
    further = (*ENERGY_FIGURES, *WORKFLOW_FIGURES)
    means |= {key: alone.summary[key] for key in further if key in alone.summary}
    result.summary["baseline"] = means | {"sites": waits}
    result._baseline = alone._times()
    both = pl.DataFrame({"wait": result._times()["wait"], "alone": result._baseline["wait"]})
    result.summary["worse_off_share"] = both.select(WORSE_OFF.mean()).item()
    if "trust" in result.summary:
        add_trust(result.summary, result._setup, result._baseline["wait"], is_shared=True)
    about = result.summary["run"]
    result.summary |= gain_from_sharing(alone, result._setup, both["wait"], about, progress)


def gain_from_sharing(
    alone: Result,
    shared: Setup,
    waits: pl.Series,
    about: dict[str, Any],
    progress: Progress = lambda done: None,
) -> dict[str, Any]:
    """Return the summary's keys `gain` and `gain_notes`.

    `waits` are those of `shared`'s jobs in a run, and `about` is the key `run` of its summary.
    """
    if shared.waiting and about.get("is_steered"):
        return {"gain_notes": [f"{NO_RANGE}: the caller's decisions cannot be made again."]}
    delays, before = delays_in_logs(shared), alone._times()["wait"]
    found = _gain(alone._setup, before, shared, waits, delays, progress)
    closed = [site.name for site in shared.grid.sites if has_closed_partitions(site)]
    if delays and closed and (names := sites_that_gain(shared, before, waits, closed)):
        opened = _waits(with_open_partitions(alone._setup, names), progress)
        found["gain_notes"] += partitions_note(shared, before, waits, opened, names)
    return found


def gain_between(
    before: Result, after: Result, progress: Progress = lambda done: None
) -> dict[str, Any]:
    """Return the summary's keys `gain` and `gain_notes`, for an unchanged run and a changed one.

    If the logs show holds or outages, both runs are made once more with those, in this process.
    """
    delays, waits = delays_in_logs(before._setup), before._times()["wait"]
    return _gain(before._setup, waits, after._setup, after._times()["wait"], delays, progress)


def _gain(
    before: Setup,
    waits: pl.Series,
    after: Setup,
    later: pl.Series,
    delays: Delays | None,
    progress: Progress,
) -> dict[str, Any]:
    plain = delayed = paired(before, waits, after, later)
    gain = unadjusted = plain_gain(plain)
    if delays:
        if delays.are_found:
            periods = periods_of(before)
            samples = (sample_of(with_delays(one, delays), periods) for one in (before, after))
            waits, later = (_waits(one.setup, progress).gather(one.rows) for one in samples)
            delayed = paired(before, waits, after, later)
        logged = delays.jobs.with_columns(may_escape=may_escape_caps(before, after, delays))
        is_alone = not before.grid.protocol.shares_jobs or len(before.grid.sites) == 1
        gain = gain_range(logged, plain, delayed, is_alone)
    return {"gain": gain, "gain_notes": notes_on(gain, unadjusted, before, delays)}


def _waits(setup: Setup, progress: Progress) -> pl.Series:
    return simulate(setup, Options("inline"), progress)._times()["wait"]


def require_clean_audit(result: Result) -> None:
    if violations := result.summary["violations"]:
        raise RunError("the run failed its audit:\n  " + "\n  ".join(violations))


def policy_failure(setup: Setup, error: PolicyError) -> RunError:
    """Describe an error in the user's code, with the name of the job that it was working on."""
    # Ray wraps an error that an actor raises, and keeps the original as its `cause`.
    code, job, problem = getattr(error, "cause", error).args
    if job is None:
        return RunError(f"{code} {problem}")
    home, name = setup.jobs.select("home", "name").row(job)
    return RunError(f"{code}, on job {setup.grid.names[home]}/{name}, {problem}")


def _about_run(
    setup: Setup, findings: Findings, engine: str, outcome: Outcome, began: tuple[float, float]
) -> dict[str, Any]:
    """Return the summary's key `run`, which says how the result was made and what that took."""
    names = setup.plan.grid.names
    actors = [
        {"sites": [names[peer] for peer in actor.peers], "node": actor.node, "pids": actor.pids}
        for actor in outcome.actors
    ]
    moves = {"takeovers": findings.takeovers, "returns": findings.returns}
    return {
        "engine": engine,
        "wall_seconds": round(time.perf_counter() - began[0], 3),
        "cpu_seconds": round(time.process_time() - began[1], 3),
        **({"estimate": outcome.path.as_json()} if outcome.path else {}),
        "actor_calls": outcome.actor_calls,
        "real_kills": outcome.real_kills,
        "simulated_kills": max(0, findings.kills - outcome.real_kills),
        **(moves if setup.plan.failover else {}),
        "unplanned_deaths": outcome.unplanned_deaths,
        **({"time_scale": setup.plan.time_scale, "lag": outcome.lag} if outcome.lag else {}),
        **provenance(setup, engine, time.perf_counter() - began[0]),
        "actors": actors,
    }
