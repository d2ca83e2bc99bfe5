import tomllib
from pathlib import Path

import pytest

PLAIN = "id,submit,runtime,cpus\n1,0,60,4\n2,10,60,2\n"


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
