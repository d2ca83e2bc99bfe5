import tomllib
from pathlib import Path

import pytest

PLAIN = "id,submit,runtime,cpus\n1,0,60,4\n2,10,60,2\n"
SACCT = """\
JobID|Partition|Submit|Start|Elapsed|Timelimit|NNodes|NCPUS|AllocTRES|NodeList|State
1|cpu|1|1|10:00|20:00|2|16|cpu=16,mem=3000M|c[1-2]|COMPLETED
2|cpu|5|601|10:00|20:00|1|2|cpu=2,mem=1G|c1|COMPLETED
3|gpu|5|5|10:00|20:00|1|4|cpu=4,gres/gpu=2,gres/gpu:a100=2,mem=16G|g1|COMPLETED
4|gpu|9|605|10:00|20:00|1|1|cpu=1,gres/gpu=1,mem=1G|g1|COMPLETED
"""


def sites(path):
    return tomllib.loads(Path(path).read_text())["site"]


def test_a_plain_log_gives_a_count_of_cpus_and_a_path_from_the_file(cli, write):
    write(PLAIN, 'the "old" one.csv')
    Path("plans").mkdir()
    assert cli("init", "plans/mine", 'the "old" one.csv')[0] == 0
    assert sites("plans/mine.toml") == [
        {"name": 'the "old" one', "workload": '../the "old" one.csv', "nodes": 6}
    ]
    assert cli("run", "plans/mine.toml", "--engine", "inline", "--no-report")[0] == 0


def test_a_size_that_the_log_states_is_kept(cli, write):
    write("; MaxProcs: 64\n1 0 0 60 4 -1 -1 4 60 -1 1 1 1 1 1 1 -1 -1\n", "w.swf")
    cli("init", "mine", "w.swf")
    assert sites("mine.toml")[0]["nodes"] == 64


@pytest.mark.parametrize("log", ["absent.csv", "demo", "other.toml", "bad.csv"])
def test_what_is_no_log_writes_nothing(cli, write, log):
    write("seed = 1", "other.toml")
    write("a,b\n1,2\n", "bad.csv")
    code, _, err = cli("init", "mine", log)
    assert (code, len(err.splitlines()), Path("mine.toml").exists()) == (2, 1, False)


def test_the_file_gives_the_same_schedule_as_its_logs(cli, write):
    write(SACCT, "north.txt")
    write(PLAIN, "south.csv")
    assert cli("init", "mine", "north.txt", "south.csv")[0] == 0
    north = sites("mine.toml")[0]
    assert north["node_types"] == [
        {"name": "c", "count": 2, "names": "c[1-2]", "cpus": 8, "memory": "1500MiB"},
        {"name": "g", "names": "g1", "cpus": 4, "memory": "16GiB", "gpus": 2, "gpu_type": "a100"},
    ]
    assert north["partitions"] == [
        {"name": "cpu", "node_types": ["c"]},
        {"name": "gpu", "node_types": ["g"]},
    ]
    for out, inputs in {"a": ["mine.toml"], "b": ["north.txt", "south.csv"]}.items():
        assert cli("run", *inputs, "--engine", "inline", "--no-report", "--out", out)[0] == 0
    for table in ("jobs.csv", "allocations.csv"):
        assert Path("a", table).read_text() == Path("b", table).read_text()
