from random import Random

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.host_names import expand
from peergrid.scenarios.readers.inference.infer import infer_hardware

pytestmark = pytest.mark.slow

GIB = 2**30


def job(cpus, on=None, at=0, runtime=100, **more):
    placed = {"node_list": on.split(), "nodes": len(on.split())} if on else {}
    times = {"submit": 0.0, "wait": float(at), "runtime": float(runtime)}
    return times | {"cpus": float(cpus)} | placed | more


def infer(*jobs):
    return infer_hardware(pl.DataFrame(jobs, infer_schema_length=None), "north")


def by_host(hardware, key):
    return {host: getattr(t, key) for t in hardware.node_types for host in expand(t.names)}


def shapes(hardware):
    return [(t.count, t.cpus, t.gpus, t.gpu_type) for t in hardware.node_types]


def members(hardware):
    hosts = {t.name: expand(t.names) for t in hardware.node_types}
    return {p.name: {h for name in p.node_types for h in hosts[name]} for p in hardware.partitions}


@pytest.mark.parametrize(
    "jobs",
    [
        [job(4), job(8)],
        [job(4, partition="main", gpus=0), job(8)],
        [job(4, nodes=1), job(8, nodes=1)],
        [job(4, nodes=4), job(8, nodes=8)],
    ],
)
def test_a_log_of_cpus_alone_tells_nothing(jobs):
    assert infer(*jobs) is None


def test_a_node_gets_the_most_that_was_held_on_it_at_once():
    hardware = infer(
        job(4, "n1", memory=8 * GIB, gpus=1),
        job(6, "n1", at=50, memory=2 * GIB, gpus=2),
        job(8, "n1", at=200, memory=16 * GIB),
        job(2, "n2"),
    )
    assert by_host(hardware, "cpus") == {"n1": 10, "n2": 2}
    assert by_host(hardware, "memory") == {"n1": 16 * GIB, "n2": None}
    assert by_host(hardware, "gpus") == {"n1": 3, "n2": 0}


@pytest.mark.parametrize(
    ("jobs", "cpus"),
    [
        ([job(8, "a", runtime=101), job(8, "a", at=100)], [8]),
        ([job(8, "a", runtime=1), job(8, "a", runtime=1), job(8, "a")], [8]),
        ([job(8, "a", runtime=0.5), job(2, "a", at=100)], [8]),
        ([job(8, "a", suspended=50), job(8, "a", at=10, runtime=50)], [8]),
        ([job(8, "a", wait=None), job(8, "a")], [8]),
        ([job(32, "a"), job(8, "b"), job(40, "a b", at=200)], [32, 8]),
        ([job(32, "a"), job(40, "a b", at=200)], [32, 8]),
        ([job(16, "a"), job(16, "b"), job(20, "a b", at=200), job(12, "b", at=200)], [16, 16]),
    ],
    ids=[
        *("rounding", "brief runs", "under a second", "suspended", "start unknown"),
        *("unlike nodes", "one node unknown", "uneven spread"),
    ],
)
def test_a_node_is_not_inflated(jobs, cpus):
    assert list(by_host(infer(*jobs), "cpus").values()) == cpus


@pytest.mark.parametrize(
    ("jobs", "cpus"),
    [
        ([job(16, "a b"), job(6, "a", at=200)], [8, 8]),
        ([job(8, "a b"), job(8, "a b", at=10)], [8, 8]),
        ([job(8, "a b"), job(8, "b c"), job(8, "a c")], [8, 8, 8]),
        ([job(8, "a b"), job(4, "a", at=10), job(4, "b", at=20)], [8, 8]),
        ([job(16, "a"), job(16, "a b", at=200)], [16, 8]),
    ],
)
def test_jobs_on_several_nodes_enlarge_them_as_far_as_they_must(jobs, cpus):
    assert list(by_host(infer(*jobs), "cpus").values()) == cpus


@settings(max_examples=60, deadline=None)
@given(
    st.lists(st.dictionaries(st.sampled_from("abcd"), st.integers(1, 8), min_size=1), min_size=1)
)
def test_like_nodes_come_out_no_larger_than_they_are_and_hold_each_job(spreads):
    jobs, used, at = [], dict.fromkeys("abcd", 0), 0
    for spread in spreads:
        if any(used[host] + cpus > 8 for host, cpus in spread.items()):
            used, at = dict.fromkeys("abcd", 0), at + 100
        used |= {host: used[host] + cpus for host, cpus in spread.items()}
        jobs.append(job(sum(spread.values()), " ".join(spread), at))
    sizes = by_host(infer(*jobs), "cpus")
    assert max(sizes.values()) <= 8
    assert all(sum(sizes[host] for host in j["node_list"]) >= j["cpus"] for j in jobs)


def test_a_job_that_only_fits_spread_freely_has_memory_where_its_cpus_are():
    jobs = [job(32, "a"), job(8, "b"), job(40, "a b", at=200, memory=40 * GIB)]
    assert by_host(infer(*jobs), "memory") == {"a": 32 * GIB, "b": 20 * GIB}
    with_room_elsewhere = infer(*jobs, job(32, "c", memory=20 * GIB))
    assert set(by_host(with_room_elsewhere, "memory").values()) == {20 * GIB}


def test_nodes_get_the_features_and_gpus_that_their_jobs_show():
    hardware = infer(
        job(1, "a", features="ib&new|ib&old"),
        job(1, "a", features="old"),
        job(1, "b", gpus=1, gpu_type="a100"),
        job(1, "c", gpus=1, gpu_type_used="v100"),
        job(1, "c", gpus=1, gpu_type="t4"),
    )
    assert by_host(hardware, "features") == {"a": ["ib", "old"], "b": [], "c": []}
    assert by_host(hardware, "gpu_type") == {"a": None, "b": "a100", "c": None}
    assert by_host(hardware, "gpus") == {"a": 0, "b": 1, "c": {"t4": 1, "v100": 1}}


def test_like_nodes_in_the_same_partitions_form_a_type():
    hardware = infer(
        job(16, "n10 n9 n1 n2", partition="main"),
        job(4, "n1", at=200, partition="debug"),
        job(4, "n2", at=200, partition="debug,main"),
    )
    assert [(t.names, t.count) for t in hardware.node_types] == [("n1", 1), ("n[2,9-10]", 3)]
    assert members(hardware) == {"debug": {"n1"}, "main": {"n1", "n2", "n9", "n10"}}


def test_jobs_that_name_no_partition_get_a_default_one():
    hardware = infer(job(1, "a", partition="p"), job(1, "b", partition="q"), job(1, "c"))
    assert [(p.name, members(hardware)[p.name]) for p in hardware.partitions if p.default] == [
        ("default", {"c"})
    ]


def test_a_job_without_a_node_list_adds_nodes_only_if_it_fits_none():
    listed = [job(8, "a", partition="p"), job(8, "b", partition="p")]
    assert shapes(infer(*listed, job(16, nodes=2, partition="p"))) == [(2, 8, 0, None)]
    hardware = infer(*listed, job(2, nodes=1, gpus=2, partition="p"))
    assert shapes(hardware) == [(2, 8, 0, None), (1, 2, 2, None)]
    assert hardware.partitions[0].node_types == ["a", "unnamed-p-gpu"]


def test_names_that_look_like_ranges_stay_one_node_each():
    assert by_host(infer(job(2, "uv[0] uv[1]")), "cpus") == {"uv_0_": 1, "uv_1_": 1}


@pytest.mark.parametrize(
    ("jobs", "expected"),
    [
        ([job(2, nodes=2, gpus=2), job(3, nodes=3, gpus=3)], [(5, 1, 1, None)]),
        ([job(4, gpus=2), job(8, gpus=1), job(16, at=200)], [(1, 16, 3, None)]),
        ([job(32, nodes=2), job(4, nodes=1), job(4, nodes=1)], [(3, 16, 0, None)]),
        ([job(32, nodes=2, at=200), *[job(9, nodes=1)] * 5], [(5, 16, 0, None)]),
        ([job(32, nodes=2), *[job(1, nodes=1, exclusive=True)] * 2], [(4, 16, 0, None)]),
        (
            [job(32, nodes=2), job(16, nodes=1, gpus=4, gpu_type="a100"), job(1, gpus=1, at=200)],
            [(2, 16, 0, None), (1, 16, 4, "a100")],
        ),
        (
            [job(4, gpus=2, gpu_type="a100"), job(2, gpus=1, gpu_type="t4"), job(8)],
            [(1, 12, 2, "a100"), (1, 2, 1, "t4")],
        ),
    ],
)
def test_without_node_lists_the_counts_give_the_nodes(jobs, expected):
    assert shapes(infer(*jobs)) == expected


def test_without_node_lists_each_partition_has_its_own_peak():
    hardware = infer(job(32, partition="big"), *[job(8, partition="small")] * 2)
    assert shapes(hardware) == [(1, 32, 0, None), (1, 16, 0, None)]
    assert [p.node_types for p in hardware.partitions] == [["big-cpu"], ["small-cpu"]]
    assert hardware.scheduler == {"allocate": "cpus"}
    assert "partitions seem to share no nodes" in hardware.notices[-1]


def test_without_waits_jobs_start_at_once():
    hardware = infer(job(1, gpus=1, wait=None), job(1, gpus=1, wait=None, submit=50.0))
    assert shapes(hardware) == [(1, 2, 2, None)]
    assert "if no job waits" in hardware.notices[0]


def test_the_notices_stay_short_however_many_types_there_are():
    notices = infer(*(job(n, f"n{n}", partition=f"p{n}") for n in range(1, 201))).notices
    assert len(notices) == 3
    assert max(map(len, notices)) < 200
    assert "200 nodes with 20,100 CPUs" in notices[0]
    assert all(words in notices[-1] for words in ("lower bound", "hardware", "peergrid init"))


def test_a_size_past_the_limit_is_bad_input():
    with pytest.raises(InputError, match=r"north.*cpus"):
        infer(job(1e9, "a"), job(1e9, "a"))


@pytest.mark.parametrize("has_lists", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_every_job_of_a_log_runs_on_what_is_inferred(cli, write, seed, has_lists):
    draw = Random(seed)
    lines = ["JobID|Partition|Submit|Start|Elapsed|NNodes|AllocTRES|Constraints|NodeList"]
    for number in range(1, draw.choice([4, 10, 40])):
        hosts = draw.sample("abcdef", draw.choice([1, 1, 2, 3]))
        tres = f"cpu={sum(draw.randint(1, 16) for _ in hosts)},mem={draw.randint(1, 64)}G"
        gpus = len(hosts) + draw.randrange(4)
        tres += draw.choice(["", "", f",gres/gpu={gpus}", f",gres/gpu={gpus},gres/gpu:t4={gpus}"])
        partition, features = draw.choice(["p", "q", "p,q"]), draw.choice(["", "", "ib", "ib&new"])
        where = ",".join(hosts) if has_lists and draw.random() < 0.9 else ""
        start = 1_700_000_000 + 50 * number
        nodes = len(hosts) if draw.random() < 0.8 else ""
        cells = number, partition, start, start, "01:00", nodes, tres, features, where
        lines.append("|".join(map(str, cells)))
    log = write("\n".join(lines), "log.txt")
    assert cli("run", log, "--engine", "inline", "--no-report", "--out", "out")[0] == 0
    assert pl.read_csv("out/jobs.csv")["state"].to_list() == ["completed"] * (len(lines) - 1)
