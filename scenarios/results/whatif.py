"""Puts the summary of a what-if into words and rows, which the terminal and the report share.

Jobs that the change turns away are reported before any gain. The other jobs wait less once those
are gone, so the gain alone would mislead.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

import polars as pl

from peergrid.policies.model.units import show_number, show_share, show_time
from peergrid.scenarios.display import Line, Part, Table
from peergrid.scenarios.errors import some
from .changes import NOTICEABLE_SECONDS, NOTICEABLE_SHARE
from .gain_words import effect
from .overview import trust_lines
from .waiting_words import why_jobs_waited

Summary = dict[str, Any]
WAITS = {
    "mean_wait": "mean wait",
    **{f"p{n}_wait": f"{n}th percentile of the wait" for n in (90, 95, 99)},
    "max_wait": "longest wait",
}
TARGETS = WAITS | {"mean_response": "mean response"}
MODELS = {"plain": "plain model", "delayed": "with the log's delays"}
MOST_NAMED = 3  # This many winners are named, and as many losers.
MOST_SITES = 4  # Up to this many sites each have their own row of utilization.
_SIZES = {"nodes": "nodes", "cpus": "CPUs", "gpus": "GPUs"}


def overview(summary: Summary, changes: pl.DataFrame) -> Iterator[Part]:
    """Yield the whole answer, as the terminal and a notebook's cell show it."""
    yield Line(f"{headline(summary)}.", is_bold=True)
    yield from map(Line, warnings(summary))
    yield from trust_lines(summary["trust"])
    if search := summary["search"]:
        yield Table(*curve(search), labels=0)
    yield from map(Line, premises(summary))
    yield Table(["", "before", "after"], list(rows(summary)))
    yield from map(Line, explanation(summary, changes))


def headline(summary: Summary) -> str:
    """Return the answer in one sentence, without a full stop."""
    if summary["lost"]:
        return _loss(summary["lost"])
    return finding(summary["search"]) if summary["search"] else _effect(summary)


def _loss(lost: Summary) -> str:
    fate = "be rejected" if set(lost["states"]) == {"rejected"} else "no longer run"
    return (
        f"{_jobs(lost['jobs'])} would {fate}: {_small_share(lost['job_share'])} of the jobs, "
        f"and {_small_share(lost['work_share'])} of the work"
    )


def target_name(search: Summary) -> str:
    return TARGETS[search["figure"]] + (f" at {search['site']}" if search["site"] else "")


def finding(search: Summary) -> str:
    show = writer_of(search)
    answers = [model["found"] for model in search["models"].values()]
    goal = f"the {target_name(search)} within {show_time(search['limit'])}"
    key, reached = search["key"], sorted({found for found in answers if found is not None})
    if not reached:
        return f"The target is unreachable: no value of {key} keeps {goal}"
    if None in answers:
        return (
            f"The target may be unreachable: keeping {goal} takes {key} = "
            f"{show(reached[0])} in one model, and no value is enough in the other"
        )
    return f"Keeping {goal} takes {key} = {' to '.join(map(show, reached))}"


def _about_search(search: Summary) -> Iterator[str]:
    """Yield each model's answer, with why a target is unreachable."""
    key, name, models = search["key"], target_name(search), search["models"]
    openings = {
        "plain": "In the plain model," if len(models) > 1 else "In the model,",
        "delayed": "If the holds and outages that the log shows stay as they were,",
    }
    show, has_other_cause = writer_of(search), False
    for model, own in models.items():
        opening, found, curve = openings[model], own["found"], own["curve"]
        if found is None and own["holds_alone"] > search["limit"]:
            yield (
                f"{opening} the holds alone make the {name} {show_time(own['holds_alone'])}. "
                "They do not depend on the machine, so look for their cause."
            )
        elif found is None:
            last = curve[-1]
            yield (
                f"{opening} the {name} is still {show_time(last['figure'])} with {key} = "
                f"{show(last['value'])}."
            )
            has_other_cause = True
        else:
            yield f"{opening} {_about_answer(search, found, curve)}"
    if has_other_cause:
        yield (
            "That wait has another cause, such as limits, reservations, or jobs that cannot use "
            "what is added."
        )


def _about_answer(search: Summary, found: float, curve: list[Summary]) -> str:
    show, points = writer_of(search), {point["value"]: point for point in curve}
    text = f"{show(found)} gives {show_time(points[found]['figure'])}"
    if below := [point for point in curve if point["value"] < found]:
        point = below[-1]
        text += f", and {show(point['value'])} " + (
            f"leaves {_jobs(point['not_run'])} unable to run"
            if point["turns_jobs_away"]
            else f"gives {show_time(point['figure'])}"
        )
    text += "."
    if points.get(search["start"], {}).get("meets"):
        text += f" The target is met already, at {show(search['start'])}."
    if misses := [p["value"] for p in curve if p["value"] > found and not p["meets"]]:
        text += f" Waits do not fall steadily: it is missed at {some(map(show, misses))}."
    return text


def curve(search: Summary) -> tuple[list[str], list[list[str]]]:
    """Return the headings and the rows of a table with a row for each value that was tried."""
    by_model = {
        model: {point["value"]: point for point in own["curve"]}
        for model, own in search["models"].items()
    }

    def cell(point: Summary | None) -> str:
        if point is None:
            return ""
        if point["turns_jobs_away"]:
            return f"{_jobs(point['not_run'])} cannot run"
        return f"{show_time(point['figure'])}, {'met' if point['meets'] else 'missed'}"

    show = writer_of(search)
    values = sorted({value for points in by_model.values() for value in points})
    headings = [search["figure"]]
    if len(by_model) > 1:
        headings = [f"{search['figure']}, {MODELS[model]}" for model in by_model]
    rows = [[show(v), *(cell(own.get(v)) for own in by_model.values())] for v in values]
    return [search["key"], *headings], rows


def writer_of(search: Summary) -> Callable[[float], str]:
    """Return the function that writes the values of a search's key."""
    return as_typed if search["is_duration"] else show_value


def as_typed(seconds: float) -> str:
    """Write a duration exactly, and as it can be typed, such as 1d12h."""
    text = ""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        count, seconds = divmod(seconds, length)
        text += f"{count:.0f}{unit}" if count else ""
    return text + (f"{seconds:g}s" if seconds or not text else "")


def show_value(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) else f"{value:,}"


def _effect(summary: Summary) -> str:
    compared, gain = summary["compared"], summary["gain"]
    then, now = (compared[side]["mean_wait"] for side in ("before", "after"))
    if compared["is_same"] and not (gain["low"] or gain["high"]):
        return "The change makes no difference: every job runs when and where it did"
    if then is None:
        return "No job runs both with and without the change, so no waits can be compared"
    whose = " of today's jobs" if compared["added_jobs"] else ""
    words = effect(gain) or f"would go from {show_time(then)} to {show_time(now)}"
    return f"The mean wait{whose} {words}"


def warnings(summary: Summary) -> Iterator[str]:
    """Yield what must be read with the headline: lost or added jobs, and a search's answers."""
    if summary["lost"]:
        yield from _about_loss(summary)
    if added := summary["compared"]["added_jobs"]:
        then, now = (show_time(summary[side]["mean_wait"]) for side in ("before", "after"))
        yield (
            f"The change adds {_jobs(added)}. With those counted, the mean wait goes from {then} "
            f"to {now} in the plain model."
        )
    if search := summary["search"]:
        yield from [f"{finding(search)}."] if summary["lost"] else []
        yield from _about_search(search)
    yield from _about_unused_sites(summary["before"]["sites"], summary["after"])


def _about_unused_sites(before: Summary, after: Summary) -> Iterator[str]:
    """Say why a new site may have run nothing, since the answer then shows nothing about it."""
    has_gpus = any(site.get("gpu_utilization") for site in before.values())
    for name, site in after["sites"].items():
        if name in before or not site["nodes"] or site["utilization"] != 0:
            continue
        why = "Check that jobs fit its nodes, and that any budget can pay for one."
        if after["policy"] == "local":
            why = "Under the policy local, no job leaves its home."
        elif has_gpus and "gpus" not in site:
            why = "It has no GPUs: give it node_types=[{name=gpu, count=8, gpus=4}], not nodes."
        yield f"No job would run at {name}. {why}"


def _about_loss(summary: Summary) -> Iterator[str]:
    lost = summary["lost"]
    has_sites = len(summary["before"]["sites"]) > 1 and lost["owned_by"] == "user"
    owners = ", ".join(
        f"{one['home'] + '/' if has_sites else ''}{one['name']} ({one['jobs']:,})"
        for one in lost["most_affected"]
    )
    if over := lost["over_time_limit"]:
        yield from _about_time_limit(over)
    opening, kind = "The lost jobs belong to", lost["owned_by"]
    if lost["owners"] > len(lost["most_affected"]):
        yield f"{opening} {lost['owners']:,} {kind}s, above all to {owners}."
    else:
        yield f"{opening} the {kind}{'s' * (lost['owners'] > 1)} {owners}."
    if (job := lost["example"])["reason"]:
        yield f"For example, job {job['home']}/{job['id']}: {job['reason']}."
    if over:
        yield (
            "To see the waits once users adapt, add --change scheduler.long_jobs=split. Jobs then "
            "ask for no more than the limit, and longer ones are split into parts that fit. "
            "scheduler.restart_cost=10m would add that much to each later part."
        )


def _about_time_limit(over: Summary) -> Iterator[str]:
    if asked := over["only_asked"]:
        yield (
            f"{_jobs(asked)} only asked for too long, and ran for no longer than the time limit. "
            "A shorter request would do."
        )
    if longer := over["ran_longer"]:
        share = _small_share(over["ran_longer_work_share"])
        yield f"{_jobs(longer)} really ran for longer than the limit, with {share} of the work."


def explanation(summary: Summary, changes: pl.DataFrame) -> Iterator[str]:
    """Yield the sentences that follow the headline. `changes` has the rows of changes.csv."""
    compared = summary["compared"]
    if summary["lost"] and compared["jobs"]:
        words = _effect(summary)
        yield f"For the {_jobs(compared['jobs'])} that still run, {words[0].lower()}{words[1:]}."
    elif summary["search"]:
        yield f"{_effect(summary)}."
    yield from summary["gain_notes"]
    if removed := compared["removed_jobs"]:
        yield f"The change takes away {_jobs(removed)}, which the waits here leave out."
    if newly := compared["newly_run_jobs"]:
        yield f"{_jobs(newly)} would run only with the change, and the waits here leave them out."
    if compared["is_same"] or not compared["jobs"]:
        return
    better, worse = (show_share(compared[f"{way}_off_share"]) for way in ("better", "worse"))
    yield f"{better} of jobs would be better off, and {worse} worse off."
    for by in ("site", "partition", "size", "user"):
        yield from _winners_and_losers(changes, by, len(summary["before"]["sites"]) > 1)


def _winners_and_losers(changes: pl.DataFrame, by: str, has_sites: bool) -> Iterator[str]:
    """Name the groups of one kind whose jobs gain and lose the most time in all."""
    groups = changes.filter(pl.col("jobs") > 0, by=by)
    if len(groups) < 2:
        return
    change = pl.col("change")
    least = (NOTICEABLE_SHARE * pl.col("wait_before")).clip(NOTICEABLE_SECONDS)
    ranked = groups.filter(change.abs() > least).sort(-change.abs() * pl.col("jobs"), "name")
    is_at_one_home = has_sites and by not in ("site", "size")
    for words, side in (("Shorter", change < 0), ("Longer", change > 0)):
        own = ranked.filter(side)
        named = [
            f"{home + '/' if is_at_one_home else ''}{name} ({show_time(then)} to {show_time(now)})"
            for home, name, then, now in own["home", "name", "wait_before", "wait_after"]
            .head(MOST_NAMED)
            .rows()
        ]
        more = f", and {len(own) - len(named):,} more" if len(own) > len(named) else ""
        if named:
            yield f"{words} waits, by {by}: {', '.join(named)}{more}."


def premises(summary: Summary) -> Iterator[str]:
    """Yield why jobs waited in the logs, what was changed, and whether the sites share jobs."""
    yield from why_jobs_waited(summary["before"])
    if summary["change"]:
        pairs = (f"{key}={_value(value)}" for key, value in summary["change"].items())
        yield f"The change: {', '.join(pairs)}."
    before, after = summary["before"], summary["after"]
    if resized := list(_resized(before["sites"], after["sites"])):
        yield f"{some(resized)}."
    if len(before["sites"]) == 1:
        return
    if before["policy"] != after["policy"]:
        yield f"The policy is {before['policy']} before, and {after['policy']} after."
    elif summary["is_kept_apart"]:
        yield (
            "The sites share no jobs, before or after, as in their logs. "
            "To let them share in both: --set grid.policy=sender"
        )
    elif before["policy"] == "local":
        yield "The sites share no jobs, before or after."
    else:
        yield f"The sites share jobs both before and after, under the policy {before['policy']}."


def _resized(before: Summary, after: Summary) -> Iterator[str]:
    for name, site in after.items():
        old = before.get(name, {})
        sizes = [
            f"from {old.get(key, 0):,} to {site.get(key, 0):,} {unit}"
            for key, unit in _SIZES.items()
            if old.get(key, 0) != site.get(key, 0)
            and not (key == "cpus" and site["cpus"] == site["nodes"])
        ]
        if sizes:
            *others, last = sizes
            yield f"{name} goes {', '.join(others)}{' and ' * bool(others)}{last}"


def rows(summary: Summary) -> list[tuple[str, str, str]]:
    """Return the main figures, each with its name, its value before and its value after."""
    runs = summary["before"], summary["after"]
    waits = summary["compared"]["before"], summary["compared"]["after"]
    table = [["jobs that ran", *(f"{run['jobs'] * run['ran_share']:,.0f}" for run in runs)]]
    compared = f"{summary['compared']['jobs']:,}"
    if set(table[0][1:]) != {compared}:
        table.append(["jobs whose waits are compared", compared, compared])
    table += [[name, *(show_time(own[key]) for own in waits)] for key, name in WAITS.items()]
    table += _utilization(*runs)
    for key, name, show in (
        ("migrated_job_share", "jobs that ran away from home", show_share),
        ("cost", "cost", lambda cost: f"{cost or 0:,.2f}"),
        ("energy_kwh", "energy (kWh)", show_number),
        ("carbon_kg", "carbon (kg)", show_number),
    ):
        if any(run.get(key) for run in runs) or (key == "cost" and any(key in r for r in runs)):
            table.append([name, *(show(run.get(key)) for run in runs)])
    return [(name, then, now) for name, then, now in table]


def _utilization(before: Summary, after: Summary) -> Iterator[list[str]]:
    """Yield rows that keep sites apart, since a cloud's idle nodes would hide how busy home is."""
    runs, names = (before, after), list(before["sites"] | after["sites"])
    groups = {f" of {name}": [name] for name in names}
    if len(names) > MOST_SITES:
        new = [name for name in names if name not in before["sites"]]
        groups = {" of today's sites" if new else "": list(before["sites"])}
        groups[f" of {some(new)}"] = new
    # Under a policy that pools the machines, only the whole grid has a utilization.
    is_pooled = any(all(s["utilization"] is None for s in r["sites"].values()) for r in runs)
    for key, name, unit in (
        ("utilization", "utilization", "cpus"),
        ("gpu_utilization", "GPU utilization", "gpus"),
    ):
        shares = {"": [run.get(key) for run in runs]}
        if len(names) > 1 and not is_pooled:
            shares = {
                whose: [_mean_by_size(run["sites"], own, key, unit) for run in runs]
                for whose, own in groups.items()
            }
        for whose, pair in shares.items():
            if any(pair):
                yield [name + whose, *map(show_share, pair)]


def _mean_by_size(sites: Summary, names: list[str], key: str, unit: str) -> float | None:
    own = [sites[name] for name in names if sites.get(name, {}).get(key) is not None]
    size = sum(site[unit] for site in own)
    return sum(site[key] * site[unit] for site in own) / size if size else None


def _jobs(count: int) -> str:
    return f"{count:,} job{'s' * (count != 1)}"


def _small_share(share: float) -> str:
    return "under 0.1%" if share < 0.001 else show_share(share)


def _value(value: object) -> str:
    """Write a value as it is typed on the command line."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}={_value(own)}' for key, own in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return value if isinstance(value, str) else json.dumps(value)
