import pytest


@pytest.fixture
def site_of(run):
    """`site_of(jobs, sla="fixed")` runs one site of 100 nodes, where a has 30 and b has 70."""

    def of(jobs, changes=None, **keys):
        site = {"nodes": 100, "shares": "a=30, b=70", "jobs": jobs, **keys}
        return run({"site": site}, changes)

    return of
