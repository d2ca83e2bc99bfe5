"""One run on several actors: its speed, its estimate for more cores, and the cost of a kill."""

from statistics import median

from measure import judge, run, sets, shared

LARGE = "cases/large.toml"


def _on_actors(count, *arguments):
    return run(f"{count} actors", shared(LARGE), *arguments, "--actors", count, engine="ray")


def parallel():
    # A shared machine's speed drifts from one minute to the next, so the two runs take turns.
    pairs = [(run("inline", shared(LARGE)), _on_actors(2)) for _ in range(3)]
    inline, two = (median(cost.wall for cost in costs) for costs in zip(*pairs, strict=True))
    judge("inline over 2 actors", inline / two, at_least=1.6)
    # An actor stays awake while it waits, so the divisor counts only the time of its steps.
    shares = (100 * cost.own_cpu / _estimated(cost, 1) for _, cost in pairs)
    judge("the driver's share of the work, in %", median(shares), at_most=3)
    estimated = median(_estimated(cost, 2) for _, cost in pairs)
    print(f"2 actors on 2 cores: estimated {estimated:.1f} s, took {two:.1f} s")
    estimate = _on_actors(16).summary["run"]["estimate"]
    print(f"  16 actors: {estimate}")
    judge("estimated speed-up on 16 cores", estimate["speedup"]["16"], at_least=8)
    print(f"inline over the estimate for 16 cores: {inline / estimate['seconds']['16']:.2f}")


def _estimated(cost, cores):
    return cost.summary["run"]["estimate"]["seconds"][str(cores)]


def short_latency():
    hours = sets(network__latency="50ms", workload__until="4h")
    speedup = run("inline", shared(LARGE), *hours).wall / _on_actors(2, *hours).wall
    judge("inline over 2 actors, at 50 ms", speedup, at_least=0.7)


def real_kills():
    """The kills follow each other at once, so the spares have the least time to start."""
    walls = []
    for kills in (0, 20):
        faults = (f'{{site="teaching", at="{hour + 1}h", duration="1m"}}' for hour in range(kills))
        changes = sets(fault=f"[{', '.join(faults)}]")
        cost = run(f"{kills} kills", "demo", *changes, "--actors", "per-site", engine="ray")
        assert cost.summary["run"]["real_kills"] == kills
        walls.append(cost.wall)
    judge("seconds for each real kill", (walls[1] - walls[0]) / 20, at_most=0.8)
