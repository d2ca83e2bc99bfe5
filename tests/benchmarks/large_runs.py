"""The peak memory of two million jobs under `sender`, at few sites and at very many."""

from measure import judge, run, sets


def _megabytes(sites, jobs):
    keys = sets(site__site__count=sites, site__site__workload__jobs=jobs)
    return run(f"{sites:,} sites, sender", "many-sites", *keys).megabytes


def long_run():
    judge("MB for two million jobs", _megabytes(100, 20_000), at_most=1000)


def wide_run():
    judge("MB for 100,000 sites", _megabytes(100_000, 20), at_most=3900)
