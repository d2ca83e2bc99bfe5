"""What a job costs under each policy with a hub, at 4,000 sites of `many-sites` and at 100."""

from measure import judge, run, sets

POLICIES, SIZES, JOBS = ("pool", "central", "hierarchical", "broker"), (100, 4_000), 20


def _grid(policy, sites, jobs):
    keys = sets(grid__policy=policy, site__site__count=sites, site__site__workload__jobs=jobs)
    return run(f"{sites:,} sites, {policy}", "many-sites", *keys)


def hubs():
    start = _grid("pool", 10, 2).cpu  # which would flatter the ratio, as it is most of a small run
    for policy in POLICIES:
        small, large = (_grid(policy, sites, JOBS) for sites in SIZES)
        judge(
            f"{policy}, CPU a job, 4,000 sites over 100", large.per_job / small.per_job, at_most=2
        )
        net = [(cost.cpu - start) / cost.summary["jobs"] for cost in (small, large)]
        print(f"  less the start of the process: {net[1] / net[0]:.2f}")
