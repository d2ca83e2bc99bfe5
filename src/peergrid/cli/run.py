"""`peergrid run`, and the overview of a run that it prints at the end."""

from typing import Any

from peergrid.policies.model.units import show_number, show_share, show_time
from peergrid.scenarios.results.gain_words import of_sharing
from peergrid.scenarios.results.idle_sites import sites_without_jobs
from peergrid.scenarios.results.waiting_words import why_jobs_waited
from . import options
from .console import notify, progress_bar, say, show_table

SITES_SHOWN = 16
Summary = dict[str, Any]


def run(
    inputs: options.Inputs,
    engine: options.Engine = "ray",
    actors: options.Actors = "auto",
    time_scale: options.TimeScale = None,
    address: options.AddressOption = None,
    seed: options.Seed = None,
    settings: options.SettingsOption = None,
    no_report: options.NoReport = False,
    trace: options.Trace = False,
    watch: options.Watch = False,
    out: options.Out = None,
) -> None:
    """Simulate a scenario or some job logs, and write the results.

    It prints each site's mean wait, with and without sharing, and audits the run.
    """
    from peergrid.scenarios import running
    from peergrid.scenarios.results.folder import REPORT_FILE, RUN_FILES, check_writable, new_folder
    from peergrid.scenarios.spec.loading import load, parse_settings
    from peergrid.scenarios.spec.own import label
    from .watch import watching

    how = running.Options(engine, actors, time_scale, address, trace)
    scenario = load(*inputs, set=parse_settings(settings, seed))
    check_writable(out or new_folder(scenario.source), RUN_FILES)
    read = running.reader_for(will_compare=not no_report)
    setup = running.prepare(scenario, how, read)
    notify(setup.diagnostics.notices)
    title = f"{label(scenario.grid.policy)} on {engine}"
    view = watching(setup, title, how) if watch else progress_bar(title, len(setup.jobs))
    with view as progress:
        result = running.simulate(setup, how, progress)
    notify(result.summary["notices"][len(setup.diagnostics.notices) :])
    out = out or new_folder(scenario.source)
    with progress_bar("saving, and runs to compare", len(setup.jobs)) as progress:
        running.save_and_compare(result, out, not no_report, progress, read)
    show_overview(result.summary)
    say(f"Results are in {out}" + ("" if no_report else f". Open {out / REPORT_FILE}"))
    running.require_clean_audit(result)


def show_overview(summary: Summary) -> None:
    """Print the main figures of summary.json, after any reason to distrust them."""
    policy, baseline = summary["policy"], summary.get("baseline")
    if idle := sites_without_jobs(summary):
        say(idle, style="bold")
    show_trust(summary.get("trust"))
    for sentence in why_jobs_waited(summary):
        say(sentence)
    _show_sites(summary, baseline)
    _show_shares([s for s in summary.get("shares", ()) if s["promised"] or s["delivered"]])
    _show_metrics(summary)
    say(f"{summary['jobs']:,} jobs: {_counts(summary['states'])}")
    for what in ("skipped", "repaired"):
        if summary[what]:
            say(f"Rows {what}: {_counts(summary[what])}")
    if summary["mean_wait"] is None:
        what = "ran to its end" if summary["wasted_cpu_seconds"] else "ran"
        say(f"No job {what}. The reason column of jobs.csv says why.", style="bold")
        _show_run(summary)
        return
    if baseline and summary["ran_share"] < baseline["ran_share"]:
        fewer = round((baseline["ran_share"] - summary["ran_share"]) * summary["jobs"])
        say(f"{fewer:,} fewer jobs ran than without sharing, and no wait counts them", style="bold")
    say(f"Mean wait under {policy}: {_wait(summary)}", style="bold")
    if baseline and baseline["mean_wait"] is not None:
        say(f"Mean wait without sharing: {_wait(baseline)}", style="bold")
    if "gain" in summary and (gain := of_sharing(summary["gain"])):
        say(gain, style="bold")
    for note in summary.get("gain_notes", ()):
        say(note)
    if summary.get("worse_off_share") is not None:
        say(f"Sharing leaves {show_share(summary['worse_off_share'])} of jobs worse off")
    say(
        f"Mean response {show_time(summary['mean_response'])}, "
        f"makespan {show_time(summary['makespan'])}, "
        f"utilization {show_share(summary['utilization'])}, "
        f"{show_share(summary['migrated_job_share'])} of jobs ran away from home"
    )
    if "gpu_utilization" in summary:
        say(f"GPU utilization: {show_share(summary['gpu_utilization'])}")
    if "cost" in summary:
        say(f"Cost: {summary['cost']:,.2f}")
    _show_energy(summary, baseline or {})
    if "deadlines" in summary:
        say(f"Deadlines met: {summary['deadlines_met']:,} of {summary['deadlines']:,}")
    _show_run(summary)


def _show_run(summary: Summary) -> None:
    run = summary["run"]
    kills = run["real_kills"] + run["simulated_kills"]
    if kills or run["unplanned_deaths"] or summary["replans"] or run.get("takeovers"):
        moves = ""
        if "takeovers" in run:
            moves = f"Takeovers: {run['takeovers']:,}. Returns: {run['returns']:,}. "
        say(
            f"Kills: {kills:,} ({run['real_kills']:,} of real processes). Unplanned deaths: "
            f"{run['unplanned_deaths']:,}. {moves}Re-plans: {summary['replans']:,}. "
            f"Wasted: {summary['wasted_cpu_seconds'] / 3600:,.1f} CPU-hours"
        )
    actors = ""
    if count := len(run["actors"]):
        actors = " with 1 actor" if count == 1 else f" with {count} actors"
    audit = "failed" if summary["violations"] else "passed"
    say(f"Ran on {run['engine']}{actors} in {run['wall_seconds']:.1f} s. The audit {audit}.")


def _show_energy(summary: Summary, baseline: Summary) -> None:
    for name, key, unit in (("Energy", "energy_kwh", "kWh"), ("Carbon", "carbon_kg", "kg")):
        if key in summary:
            whole, own = show_number(summary[key]), show_number(summary[f"job_{key}"])
            alone = f". Without sharing: {show_number(baseline[key])} {unit}" if baseline else ""
            say(f"{name}: {whole} {unit}, of which jobs add {own} to idling{alone}")


def show_trust(trust: Summary | None) -> None:
    if trust and trust["headline"]:
        say(trust["headline"], style="bold")
        for number, cause in enumerate(trust["causes"]):
            say(f"{'Likely causes:' if not number else '':14} - {cause}")


def _show_sites(summary: Summary, baseline: Summary | None) -> None:
    """Print a row for each of the busiest sites, without the columns that no site has."""
    sites = summary["sites"]
    busiest = set(sorted(sites, key=lambda name: -sites[name]["jobs"])[:SITES_SHOWN])
    names = [name for name in sites if name in busiest]
    shown = [sites[name] for name in names]

    columns = [("site", names), ("CPUs", [f"{site['cpus']:,}" for site in shown])]
    if any("gpus" in site for site in sites.values()):
        columns.append(("GPUs", [f"{site.get('gpus', 0):,}" for site in shown]))
    columns.append(("jobs", [f"{site['jobs']:,}" for site in shown]))
    if any("recorded_wait" in site for site in sites.values()):
        columns.append(("wait\nin log", [show_time(site.get("recorded_wait")) for site in shown]))
    if baseline:
        alone = [show_time(baseline["sites"][name]["mean_wait"]) for name in names]
        columns.append(("wait\nalone", alone))
    wait_heading = f"wait\n{summary['policy']}" if baseline else "wait"
    columns += [
        (wait_heading, [show_time(site["mean_wait"]) for site in shown]),
        ("used", [show_share(site["utilization"]) for site in shown]),
        ("lent\nCPU-h", [f"{site['lent_cpu_seconds'] / 3600:,.0f}" for site in shown]),
        ("borrowed\nCPU-h", [f"{site['borrowed_cpu_seconds'] / 3600:,.0f}" for site in shown]),
    ]
    headings, cells = zip(*columns, strict=True)
    show_table(headings, zip(*cells, strict=True))
    if len(sites) > SITES_SHOWN:
        say(f"These are the {SITES_SHOWN} busiest of {len(sites):,} sites; summary.json has all.")


def _show_shares(shares: list[Summary]) -> None:
    labels, figures = ("site", "resource", "account"), ("promised", "delivered")
    rows = [[*(s[key] for key in labels), *(show_share(s[key]) for key in figures)] for s in shares]
    if rows:
        show_table([*labels, *figures], rows[:SITES_SHOWN], labels=3)
    if len(rows) > SITES_SHOWN:
        say(f"These are the first of {len(rows):,} shares; shares.csv has all.")


def _show_metrics(summary: Summary) -> None:
    numbers, units = summary.get("metrics", {}), summary.get("metric_units", {})
    if rows := [[name, units[name], show_number(number)] for name, number in numbers.items()]:
        show_table(["metric", "unit", "total or mean"], rows[:SITES_SHOWN], labels=2)
    if len(rows) > SITES_SHOWN:
        say(f"These are the first of {len(rows):,} metrics; summary.json has all.")


def _wait(summary: Summary) -> str:
    return f"{show_time(summary['mean_wait'])} ({show_share(summary['ran_share'])} of jobs ran)"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
