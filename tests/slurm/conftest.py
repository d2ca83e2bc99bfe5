from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import pytest

from tests.slurm.clusters import SlurmCluster, prepare


@pytest.fixture(scope="session")
def both():
    with TemporaryDirectory(prefix="peergrid-", dir="/var/tmp") as folder:
        munge = prepare(top := Path(folder))
        clusters = [SlurmCluster(top, "busy", 17000), SlurmCluster(top, "free", 17100)]
        yield SimpleNamespace(top=top, busy=clusters[0], free=clusters[1])
        for cluster in clusters:
            cluster.close()
        munge.kill()


@pytest.fixture
def slurm(both):
    yield both
    both.busy.empty(), both.free.empty()
