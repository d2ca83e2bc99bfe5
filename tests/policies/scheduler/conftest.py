import pytest


@pytest.fixture
def cluster_of(run):
    """`cluster_of(nodes, jobs, order="priority")` runs one site with those scheduler keys."""
    return lambda nodes, jobs, **keys: run({"a": {"nodes": nodes, "jobs": jobs, "scheduler": keys}})


@pytest.fixture
def times(cluster_of):
    """Each job's (start, finish), to the millisecond."""

    def of(*site, **keys):
        rows = cluster_of(*site, **keys).jobs.select("start", "finish").rows()
        return [tuple(time and round(time, 3) for time in row) for row in rows]

    return of


@pytest.fixture
def starts(times):
    return lambda *site, **keys: [start for start, _ in times(*site, **keys)]
