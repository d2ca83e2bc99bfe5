"""One run on several actors: its speed, its estimate for more cores, and the cost of a kill."""

from measure import judge, run, sets, shared

LARGE = "cases/large.toml"


def _on_actors(count, *arguments):
    return run(f"{count} actors", shared(LARGE), *arguments, "--actors", count, engine="ray")


def parallel():
    inline = run("inline", shared(LARGE))
    print(f"  {inline.summary['migrated_job_share']:.0%} of the jobs moved")
    two = _on_actors(2)
    estimate = two.summary["run"]["estimate"]
    judge("inline over 2 actors", inline.wall / two.wall, at_least=1.6)
    print(f"  the driver: {two.own_cpu:.1f} of {two.machine_cpu:.1f} CPU-s")
    # Some of all that CPU time goes into waiting, so the divisor counts only the actors' steps.
    share = 100 * two.own_cpu / estimate["seconds"]["1"]
    judge("the driver's share of the CPU, in %", share, at_most=3)
    print(f"2 actors on 2 cores: estimated {estimate['seconds']['2']:.1f} s, took {two.wall:.1f} s")
    estimate = _on_actors(16).summary["run"]["estimate"]
    print(f"  16 actors: {estimate}")
    judge("estimated speed-up on 16 cores", estimate["speedup"]["16"], at_least=8)
    print(f"inline over the estimate for 16 cores: {inline.wall / estimate['seconds']['16']:.2f}")


def short_latency():
    hours = sets(network__latency="50ms", workload__until="4h")
    speedup = run("inline", shared(LARGE), *hours).wall / _on_actors(2, *hours).wall
    judge("inline over 2 actors, at 50 ms", speedup, at_least=0.7)


def real_kills():
    """The kills are far enough apart for a spare to start between two of them."""
    days = ("twelve-servers", *sets(workload__until="10d"), "--actors", "per-site")
    walls = []
    for kills in (0, 8):
        faults = ", ".join(f'{{site="S1", at="{day + 1}d", duration="1m"}}' for day in range(kills))
        cost = run(f"{kills} kills", *days, *sets(fault=f"[{faults}]"), engine="ray")
        assert cost.summary["run"]["real_kills"] == kills
        walls.append(cost.wall)
    judge("seconds for each real kill", (walls[1] - walls[0]) / 8, at_most=0.8)
