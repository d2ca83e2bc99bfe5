"""The audit must fail on histories in which two jobs misuse the GPUs or cores of one node."""

from dataclasses import replace

import polars as pl
import pytest

from peergrid.peers import records as r
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import SCHEMA, Header, History, NodeDetails

WHOLE, HALF = GPU_PARTS, GPU_PARTS // 2
NODE = NodeDetails(0, ["a100", "t4"], [(1, ["a100"]), (1, ["t4"])], threads=2)
TOO_MUCH = "took more of a GPU, or of a node's GPUs of one type, than there is"


def history_of(shares, named=(None, None), node=NODE):
    """Each share is a job's CPUs, whole GPUs, memory and pools."""
    rows = []
    for job, share in enumerate(shares):
        begun = [r.Accepted(job, 0), r.Awarded(job, 1, 0), r.Started(job, 1, share[0], 0)]
        begun += r.taken_records(job, 1, ((0, *share),))
        ended = [r.Ended(job, 1, r.Ending.COMPLETED), r.Concluded(job, 1, 0, r.State.COMPLETED)]
        rows += [record.row(job, 0) for record in begun] + [record.row(9, 0) for record in ended]
    table = pl.LazyFrame([tuple(map(int, row)) for row in sorted(rows)], SCHEMA, orient="row")
    header = Header(["a"], [8], 2, 1, 9, [1], node_types=[(0, 1, 8, 2, 0)], node_details=[node])
    types = pl.Series(named, dtype=pl.String)
    return History(header, [table], pl.Series(["a/x", "a/y"]), gpu_types=types)


@pytest.mark.parametrize(
    ("second", "named", "rule"),
    [
        ((2, 0, 0, HALF, 0), "a100", None),
        ((2, 1, 0, 0, WHOLE), None, None),
        ((2, 1, 0, 0, WHOLE), "v100,t4", None),
        ((2, 0, 0, HALF + 1, 0), None, TOO_MUCH),
        ((2, 1, 0, WHOLE, 0), None, TOO_MUCH),
        ((2, 0, 0, 0, 0, HALF), None, TOO_MUCH),
        ((2, 1, 0), None, "its GPUs on record do not say which they were"),
        ((2, 1, 0, HALF, HALF), None, "its GPUs on record do not say which they were"),
        ((2, 1, 0, 0, WHOLE), "a100", "got a GPU of another type than it named"),
        ((2, 0, 0, 0, HALF), "a100", "got a GPU of another type than it named"),
        ((1, 0, 0), None, "took only some threads of a core"),
    ],
)
def test_beside_a_job_with_half_of_the_a100(tmp_path, second, named, rule):
    history = history_of([(2, 0, 0, HALF), second], [None, named])
    history.write(tmp_path / "history.parquet")
    for own in (history, History.read(tmp_path)):
        assert list(map(str, audit(own))) == ([f"{rule}: a/y"] if rule else [])


def test_the_type_is_checked_where_a_nodes_gpus_are_alike():
    history = history_of([(2, 1, 0)] * 2, ["t4", "a100"], NodeDetails(0, ["t4"], []))
    assert list(map(str, audit(history))) == ["got a GPU of another type than it named: a/y"]


def test_each_partitions_count_of_cpus_is_checked():
    node = replace(NODE, pools=[], tallies=[4])
    assert not audit(history_of([(2, 0, 0, 2)] * 2, node=node))
    found = audit(history_of([(2, 0, 0, 2), (4, 0, 0, 4)], node=node))
    assert list(map(str, found)) == ["oversubscribed a node further than its partition may: a/y"]
