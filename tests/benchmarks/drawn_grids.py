"""Draws grids whose logs hide why their jobs waited, and works out what sharing truly gains.

Each grid is run twice with the hidden cause in force. The run under `local` gives the logs, which
state only each job's submission, wait, run time, estimate, CPUs and user. The run with sharing
gives the true gain. In both runs a hidden hold counts as wait, as it does in a real log.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
import tomli_w

import peergrid

CAUSES = ("holds", "caps", "outages", "priorities")
NOTHING = "nothing"
MINUTE, HOUR, DAY = 60, 3600, 86400
_LOGGED = ["id", "submit", "wait", "runtime", "estimate", "cpus", "user"]


@dataclass(frozen=True)
class DrawnGrid:
    folder: Path  # It has a log for each site, and `grid.toml`, which knows nothing hidden.
    hidden: str
    details: dict[str, str]  # what is hidden at each site that hides anything, in words
    wait_alone: float
    wait_shared: float

    @property
    def scenario(self):
        return self.folder / "grid.toml"

    @property
    def true_gain(self):
        return 1 - self.wait_shared / self.wait_alone


def drawn_grid(seed, parent, hidden=None):
    """Return the grid with this seed. It is made in `parent`, unless it is there already.

    `hidden` is one of CAUSES, or NOTHING. By default the seeds take the causes in turn.
    """
    hidden = hidden or CAUSES[seed % len(CAUSES)]
    folder = Path(parent, f"{hidden}-{seed}")
    truth = folder / "truth.json"
    if not truth.exists():
        folder.mkdir(parents=True, exist_ok=True)
        truth.write_text(json.dumps(_make(np.random.default_rng(seed), hidden, folder)))
    return DrawnGrid(folder, hidden, **json.loads(truth.read_text()))


def _make(rng, hidden, folder):
    count = int(rng.integers(2, 5))
    span = rng.uniform(15, 50) * DAY
    sites, logs, details = [], {}, {}
    for number, name in enumerate("abcd"[:count]):
        nodes = int(rng.choice([32, 48, 64, 100, 128, 256]))
        # The first site is always busy enough to have a queue, and always hides the cause.
        load = rng.uniform(0.6, 0.88) if number == 0 else rng.uniform(0.3, 0.85)
        jobs = _jobs(rng, int(rng.uniform(2500, 5000) / count), nodes, load, span)
        logs[name], rules = jobs, {}
        if hidden != NOTHING and (number == 0 or rng.random() < 0.7):
            jobs, rules, details[name] = _HIDERS[hidden](rng, jobs, nodes, span)
        sites.append({"name": name, "nodes": nodes, "workload": jobs, "scheduler": rules})
    submitted = pl.concat(
        log.select("submit", home=pl.lit(name), job="id") for name, log in logs.items()
    )
    alone, shared = (_waits(sites, policy, submitted) for policy in ("local", "sender"))
    for name, log in logs.items():
        own = alone.filter(home=name).select("wait", id="job")
        log.join(own, "id", maintain_order="left").select(_LOGGED).write_csv(folder / f"{name}.csv")
    stated = '[[site]]\nname = "{name}"\nnodes = {nodes}\nworkload = "{name}.csv"\n'
    (folder / "grid.toml").write_text("\n".join(stated.format(**site) for site in sites))
    means = {"wait_alone": alone["wait"].mean(), "wait_shared": shared["wait"].mean()}
    return {"details": details, **means}


def _waits(sites, policy, submitted):
    """Return each job's wait, counted from its submission and not from the end of its hold."""
    with TemporaryDirectory() as folder:
        for site in sites:
            site["workload"].write_parquet(Path(folder, f"{site['name']}.parquet"))
        tables = [site | {"workload": f"{site['name']}.parquet"} for site in sites]
        file = Path(folder, "grid.toml")
        file.write_text(tomli_w.dumps({"site": tables, "grid": {"policy": policy}}))
        jobs = peergrid.run(peergrid.load(file), engine="inline").jobs
    assert jobs["start"].null_count() == 0
    starts = jobs.select("start", pl.col("home", "job").cast(pl.String))
    return submitted.join(starts, ["home", "job"]).with_columns(
        wait=(pl.col("start") - pl.col("submit")).round(3)
    )


def _jobs(rng, count, nodes, load, span):
    """Draw jobs that users submit in bursts of like jobs, mostly by day."""
    users = int(rng.integers(6, 40))
    activity = 1 / np.arange(1, users + 1) ** rng.uniform(0.5, 1.3)
    sizes = rng.geometric(1 / rng.uniform(1, 4), count)
    burst = np.repeat(np.arange(count), sizes)[:count]
    bursts = burst[-1] + 1
    hour = np.where(rng.random(bursts) < 0.6, rng.normal(14, 3, bursts), rng.uniform(0, 24, bursts))
    begins = rng.integers(0, span // DAY, bursts) * DAY + hour % 24 * HOUR
    submit = begins[burst] + rng.exponential(10 * MINUTE, count)
    widest = np.log2(nodes * rng.choice([0.25, 0.5, 0.5, 1]))
    exponent = widest * rng.beta(1, rng.uniform(1, 2.2), bursts)
    is_power = rng.random(bursts) < 0.75
    cpus = (2 ** np.where(is_power, exponent.round(), exponent)).round().clip(1, nodes)[burst]
    length = rng.lognormal(0, rng.uniform(0.9, 1.7), bursts)[burst] * rng.lognormal(0, 0.4, count)
    for _ in range(5):  # Clipping changes the load, so the scaling is repeated.
        length = (length * load * nodes * span / (length * cpus).sum()).clip(30, 2 * DAY)
    runtime = length.round()
    estimate = np.ceil(runtime * rng.uniform(1, rng.uniform(1.2, 6), count) / 900) * 900
    user = rng.choice(users, bursts, p=activity / activity.sum())[burst]
    jobs = {
        "submit": submit.round(),
        "runtime": runtime,
        "estimate": estimate.clip(max=2 * DAY),
        "cpus": cpus.astype(int),
        "user": [f"u{number}" for number in user],
    }
    numbered = pl.DataFrame(jobs).sort("submit", maintain_order=True).with_row_index("id", 1)
    return numbered.with_columns(pl.col("id").cast(pl.String))


def _holds(rng, jobs, nodes, span):
    count, share = len(jobs), rng.uniform(0.05, 0.5)
    kind = rng.choice(["any job", "any job", "some users", "dependencies"])
    is_held = rng.random(count) < share
    if kind == "dependencies":
        earlier = pl.col("id").shift().over("user")
        after = pl.when(pl.Series(is_held)).then(earlier)
        return jobs.with_columns(after=after), {}, f"{share:.0%} of jobs follow their user's last"
    if kind == "some users":
        users = jobs["user"].unique(maintain_order=True).to_list()
        chosen = rng.choice(users, max(1, round(share * len(users))), replace=False).tolist()
        is_held = jobs["user"].is_in(chosen).to_numpy() & (rng.random(count) < 0.8)
    mean = np.exp(rng.uniform(np.log(1), np.log(24))) * HOUR
    shapes = rng.exponential(1, count), rng.lognormal(-0.72, 1.2, count), rng.uniform(0, 2, count)
    hold = (shapes[rng.integers(3)] * mean * is_held).round()
    words = f"{is_held.mean():.0%} of jobs ({kind}) are held for {mean / HOUR:.1f} h on average"
    return jobs.with_columns(pl.col("submit") + hold), {}, words


def _caps(rng, jobs, nodes, span):
    if rng.random() < 0.5:
        limit = {"max_running_per_user": int(rng.integers(2, 9))}
    else:
        cpus = max(int(jobs["cpus"].max()), int(nodes * rng.uniform(0.2, 0.6)))
        limit = {"max_running_cpus_per_user": cpus}
        if cpus == nodes:  # That would limit nobody.
            limit = {"max_running_per_user": int(rng.integers(2, 6))}
    return jobs, {"qos": [{"name": "normal", **limit}]}, str(limit)


def _outages(rng, jobs, nodes, span):
    count, is_whole = int(rng.integers(1, 6)), rng.random() < 0.5
    outages = []
    for part in range(count):  # Each lies in its own part of the span, so that none overlap.
        room = span / count
        duration = min(rng.uniform(4, 48 if is_whole else 120) * HOUR, room / 2)
        outages.append({
            "at": round(part * room + rng.uniform(0, room - duration)),
            "duration": round(duration),
            "nodes": nodes if is_whole else int(nodes * rng.uniform(0.2, 0.7)),
        })  # fmt: skip
    hours = sum(outage["duration"] for outage in outages) / HOUR
    words = f"{count} {'whole' if is_whole else 'partial'} outages, of {hours:.0f} h in all"
    return jobs, {"reservations": outages}, words


def _priorities(rng, jobs, nodes, span):
    users = jobs["user"].unique(maintain_order=True).to_list()
    ranks = {user: int(rng.integers(0, 4)) * 24 for user in users}
    kinds = {
        "by user": {"order": "priority", "user_priority": ranks},
        "by user and age": {"order": "priority", "user_priority": ranks, "weights": {"age": 1}},
        "wide first": {"order": "priority", "weights": {"age": 1, "size": 100}},
        "short first": {"order": "priority", "weights": {"expansion": 1}},
        "fair share": {"order": "fairshare"},
    }
    kind = str(rng.choice(list(kinds)))
    return jobs, kinds[kind], kind


_HIDERS = {"holds": _holds, "caps": _caps, "outages": _outages, "priorities": _priorities}
