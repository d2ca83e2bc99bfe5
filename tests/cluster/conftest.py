from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.cluster.hosts import Cluster


@pytest.fixture
def common():
    """A folder that all hosts can see. Only tests and their jobs use it."""
    with TemporaryDirectory(prefix="peergrid-", dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def three(common):
    cluster = Cluster(common)
    try:
        for host in cluster.hosts:
            host.power_on()
        yield cluster
    finally:
        cluster.close()
