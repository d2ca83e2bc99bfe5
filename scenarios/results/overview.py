"""The overview of a run, which `peergrid run` prints and a `Result` shows in a notebook's cell.

It is made from the summary alone, and has a few rows however many sites there are.
"""

from collections.abc import Iterator
from typing import Any

from peergrid.policies.model.units import show_number, show_share, show_time
from peergrid.scenarios.display import Line, Part, Table
from .gain_words import of_sharing
from .idle_sites import sites_without_jobs
from .waiting_words import why_jobs_waited
from .workflow_words import about_workflows

SITES_SHOWN = 16
# A shorter run spends too much of its time on starting for its speed-up to be of interest.
LONG_RUN_SECONDS = 20
Summary = dict[str, Any]


def run_overview(summary: Summary) -> Iterator[Part]:
    """Yield the main figures of summary.json, after any reason to distrust them."""
    policy, baseline = summary["policy"], summary.get("baseline")
    if idle := sites_without_jobs(summary):
        yield Line(idle, is_bold=True)
    yield from trust_lines(summary.get("trust"))
    for sentence in why_jobs_waited(summary):
        yield Line(sentence)
    yield from _about_sites(summary, baseline)
    yield from _about_shares(
        [s for s in summary.get("shares", ()) if s["promised"] or s["delivered"]]
    )
    yield from _about_metrics(summary)
    yield Line(f"{summary['jobs']:,} jobs: {_counts(summary['states'])}")
    for what in ("skipped", "repaired"):
        if summary[what]:
            yield Line(f"Rows {what}: {_counts(summary[what])}")
    if workflows := about_workflows(summary):
        yield Line(workflows, is_bold=True)
    if summary["mean_wait"] is None:
        what = "ran to its end" if summary["wasted_cpu_seconds"] else "ran"
        yield Line(f"No job {what}. The reason column of jobs.csv says why.", is_bold=True)
        yield from _about_run(summary)
        return
    if baseline and summary["ran_share"] < baseline["ran_share"]:
        fewer = round((baseline["ran_share"] - summary["ran_share"]) * summary["jobs"])
        yield Line(
            f"{fewer:,} fewer jobs ran than without sharing, and no wait counts them", is_bold=True
        )
    yield Line(f"Mean wait under {policy}: {_wait(summary)}", is_bold=True)
    if baseline and baseline["mean_wait"] is not None:
        yield Line(f"Mean wait without sharing: {_wait(baseline)}", is_bold=True)
    if "gain" in summary and (gain := of_sharing(summary["gain"])):
        yield Line(gain, is_bold=True)
    for note in summary.get("gain_notes", ()):
        yield Line(note)
    if summary.get("worse_off_share") is not None:
        yield Line(f"Sharing leaves {show_share(summary['worse_off_share'])} of jobs worse off")
    yield Line(
        f"Mean response {show_time(summary['mean_response'])}, "
        f"makespan {show_time(summary['makespan'])}, "
        f"utilization {show_share(summary['utilization'])}, "
        f"{show_share(summary['migrated_job_share'])} of jobs ran away from home"
    )
    if "gpu_utilization" in summary:
        yield Line(f"GPU utilization: {show_share(summary['gpu_utilization'])}")
    if "cost" in summary:
        yield Line(f"Cost: {summary['cost']:,.2f}")
    yield from _about_energy(summary, baseline or {})
    if "deadlines" in summary:
        yield Line(f"Deadlines met: {summary['deadlines_met']:,} of {summary['deadlines']:,}")
    yield from _about_run(summary)


def _about_run(summary: Summary) -> Iterator[Part]:
    run = summary["run"]
    kills = run["real_kills"] + run["simulated_kills"]
    if kills or run["unplanned_deaths"] or summary["replans"] or run.get("takeovers"):
        moves = ""
        if "takeovers" in run:
            moves = f"Takeovers: {run['takeovers']:,}. Returns: {run['returns']:,}. "
        yield Line(
            f"Kills: {kills:,} ({run['real_kills']:,} of real processes). Unplanned deaths: "
            f"{run['unplanned_deaths']:,}. {moves}Re-plans: {summary['replans']:,}. "
            f"Wasted: {summary['wasted_cpu_seconds'] / 3600:,.1f} CPU-hours"
        )
    actors = ""
    if count := len(run["actors"]):
        actors = " with 1 actor" if count == 1 else f" with {count} actors"
    audit = "failed" if summary["violations"] else "passed"
    yield Line(f"Ran on {run['engine']}{actors} in {run['wall_seconds']:.1f} s. The audit {audit}.")
    if count > 1 and "estimate" in run and run["estimate"]["work_seconds"] >= LONG_RUN_SECONDS:
        speedups = run["estimate"]["speedup"]
        each = ", ".join(f"{speedups[cores]:.1f} on {cores}" for cores in ("4", "16", "64"))
        yield Line(f"Estimated speed-up of these {count} actors over one core: {each} cores.")


def _about_energy(summary: Summary, baseline: Summary) -> Iterator[Part]:
    for name, key, unit in (("Energy", "energy_kwh", "kWh"), ("Carbon", "carbon_kg", "kg")):
        if key in summary:
            whole, own = show_number(summary[key]), show_number(summary[f"job_{key}"])
            alone = f". Without sharing: {show_number(baseline[key])} {unit}" if baseline else ""
            yield Line(f"{name}: {whole} {unit}, of which jobs add {own} to idling{alone}")


def trust_lines(trust: Summary | None) -> Iterator[Line]:
    if trust and trust["headline"]:
        yield Line(trust["headline"], is_bold=True)
        for number, cause in enumerate(trust["causes"]):
            yield Line(f"{'Likely causes:' if not number else '':14} - {cause}")


def _about_sites(summary: Summary, baseline: Summary | None) -> Iterator[Part]:
    """Yield a row for each of the busiest sites, without the columns that no site has."""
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
    yield Table(headings, list(zip(*cells, strict=True)))
    if len(sites) > SITES_SHOWN:
        yield Line(
            f"These are the {SITES_SHOWN} busiest of {len(sites):,} sites; summary.json has all."
        )


def _about_shares(shares: list[Summary]) -> Iterator[Part]:
    labels, figures = ("site", "resource", "account"), ("promised", "delivered")
    rows = [[*(s[key] for key in labels), *(show_share(s[key]) for key in figures)] for s in shares]
    if rows:
        yield Table([*labels, *figures], rows[:SITES_SHOWN], labels=3)
    if len(rows) > SITES_SHOWN:
        yield Line(f"These are the first of {len(rows):,} shares; shares.csv has all.")


def _about_metrics(summary: Summary) -> Iterator[Part]:
    numbers, units = summary.get("metrics", {}), summary.get("metric_units", {})
    if rows := [[name, units[name], show_number(number)] for name, number in numbers.items()]:
        yield Table(["metric", "unit", "total or mean"], rows[:SITES_SHOWN], labels=2)
    if len(rows) > SITES_SHOWN:
        yield Line(f"These are the first of {len(rows):,} metrics; summary.json has all.")


def _wait(summary: Summary) -> str:
    return f"{show_time(summary['mean_wait'])} ({show_share(summary['ran_share'])} of jobs ran)"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items())
