"""Four sites of 64 nodes get all their jobs at once, as from arrays: 2,000, and then 20,000."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from measure import OutOfTime, judge, run, sets

from peergrid.policies.protocols.registry import PROTOCOLS
from peergrid.scenarios.spec.presets import SCENARIOS

SITES, NODES, SIZES = 4, 64, (2_000, 20_000)
CPU_LIMIT = 200  # seconds for a run


def jobs(count, is_exact):
    """Widths are powers of two up to a whole site. Estimates are up to four times too long."""
    random = np.random.default_rng(1)
    runtime = np.ceil(random.lognormal(6.5, 1, count).clip(10, 14_400))
    cpus, user = 2 ** random.integers(0, 7, count), random.integers(1, 9, count)
    estimate = runtime if is_exact else np.ceil(runtime * random.uniform(1, 4, count))
    columns = {"runtime": runtime, "estimate": estimate, "cpus": cpus, "user": user}
    return pl.DataFrame(columns).with_columns(submit=0)


def write(folder, count, homes=SITES, is_exact=False):
    """The jobs are dealt to the first `homes` sites. Returns the scenario's path."""
    table, text = jobs(count, is_exact), ""
    for site in range(SITES):
        text += f'[[site]]\nname = "s{site}"\nnodes = {NODES}\n'
        if site < homes:
            table.gather_every(homes, site).write_csv(folder / f"s{site}.csv")
            text += f'workload = "s{site}.csv"\n'
    (folder / "deep.toml").write_text(text)
    return folder / "deep.toml"


def _growth(label, *options, **shape):
    costs = []
    for count in SIZES:
        with TemporaryDirectory() as folder:
            try:
                costs.append(
                    run(label, write(Path(folder), count, **shape), *options, limit=CPU_LIMIT)
                )
            except OutOfTime:
                print(f"{label}: MISSED: {count:,} jobs take over {CPU_LIMIT} CPU-s", flush=True)
                return
    judge(f"{label}, ten times the jobs", costs[1].cpu / costs[0].cpu, at_most=15)


def deep_queue():
    for policy in PROTOCOLS:
        _growth(policy, *sets(grid__policy=policy))


def deep_queue_presets():
    for preset in [name for name in SCENARIOS if name != "none"]:
        _growth(preset, *sets(preset=preset))
        if "grid" not in SCENARIOS[preset]:
            _growth(f"{preset}, local", *sets(preset=preset, grid__policy="local"))


def deep_queue_shapes():
    """Under `conservative`, estimates are exact: early ends move every reservation."""
    for policy in ("local", "sender", "late", "receiver"):
        keys = sets(grid__policy=policy)
        _growth(f"{policy}, all at one site", *keys, homes=1)
        _growth(f"{policy}, sjf", *keys, *sets(scheduler__order="sjf"))
        conservative = sets(scheduler__backfill="conservative")
        _growth(f"{policy}, conservative", *keys, *conservative, is_exact=True)
