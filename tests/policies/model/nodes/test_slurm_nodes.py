"""Slurm's rules for GPUs, cores, memory and shared CPUs, in cases worked out from its manual."""

from random import Random

import polars as pl
import pytest

import peergrid
from tests.helpers import SHARING, column, job

HOUR = 3600
FIELDS = "JobID|Submit|Start|End|NNodes|NCPUS|ReqTRES|AllocTRES|NodeList|State"
CORES = "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2"


def hours(result):
    """Each job's start. None is a job that was rejected."""
    return [start and round(start / HOUR) for start in column(result, "start")]


def hourly(*needs):
    return [job(0, HOUR) | need for need in needs]


def sacct(*runs):
    """Each is its TRES, the hour at which it started, and its node."""
    lines, zero = [FIELDS], 1_767_600_000
    for number, (tres, hour, node) in enumerate(runs, 1):
        start, tres = zero + hour * HOUR, f"cpu=1,mem=1G,node=1,{tres}"
        lines.append(f"{number}|{zero}|{start}|{start + HOUR}|1|1|{tres}|{tres}|{node}|COMPLETED")
    return "\n".join(lines)


@pytest.fixture
def on_node(run):
    def start(keys, *needs, **site):
        node = {"name": "n", "cpus": 16} | keys
        return hours(run({"a": {"node_types": [node], "jobs": hourly(*needs), **site}}))

    return start


@pytest.fixture
def conf(write):
    def to_file(node, select="CR_Core", partition="", more=""):
        return write(
            f"SelectType=select/cons_tres\nSelectTypeParameters={select}\n{more}\n"
            f"NodeName=n1 {node}\nPartitionName=p Nodes=ALL Default=YES {partition}\n",
            "slurm.conf",
        )

    return to_file


@pytest.fixture
def under(run):
    return lambda files, *needs: hours(run({"a": {"hardware": files, "jobs": hourly(*needs)}}))


A100, SLICE = ({"gpus": 1, "gpu_type": name} for name in ("a100", "1g.10gb"))


@pytest.mark.parametrize(
    "files",
    [
        ["NodeName=n1 CPUs=16 Gres=gpu:a100:1,gpu:1g.10gb:2"],
        ["NodeName=n1 CPUTot=16 Gres=gpu:a100:1(S:0),gpu:1g.10gb:2(S:0-1)"],
        ["NODELIST CPUS GRES\nn1 16 gpu:a100:1(S:0),gpu:1g.10gb:2(S:1)"],
        ["NODELIST,GRES,CPUS\nn1,gpu:a100:1,gpu:1g.10gb:2,16"],
        [
            "NodeName=n1 CPUs=16 Gres=gpu:3",
            "Name=gpu Type=A100 File=/dev/nvidia0\n"
            + "Name=gpu Type=1g.10gb MultipleFiles=/dev/nvidia1,/dev/cap[1-2]\n" * 2,
        ],
    ],
    ids=["slurm.conf", "scontrol", "sinfo", "sinfo with commas", "gres.conf"],
)
def test_a_job_gets_only_the_type_of_gpu_that_it_names(under, write, files):
    paths = [write(text, f"file{number}") for number, text in enumerate(files)]
    assert under(paths, A100, SLICE, A100) == under(paths, SLICE, SLICE, SLICE) == [0, 0, 1]
    assert under(paths, A100 | {"gpus": 2}, {"gpus": 3}) == [None, 0]


def test_a_job_that_names_no_type_takes_any(on_node):
    node = {"gpus": {"a100": 1, "1g.10gb": 2}}
    assert on_node(node, *[{"gpus": 1}] * 4) == [0, 0, 0, 1]
    assert on_node(node, {"gpus": 3}, A100) == [0, 1]


def test_gpus_that_do_not_divide_evenly_leave_the_rest_free(on_node):
    node = {"count": 2, "gpus": {"a100": 2, "t4": 1}}
    three = A100 | {"gpus": 3, "nodes": 2, "cpus": 2}
    assert on_node(node, three, A100 | {"submit": 1}, A100 | {"submit": 2}) == [0, 0, 1]


@pytest.mark.parametrize(
    ("gpus", "needs", "starts"),
    [
        (1, [0.25] * 5, [0, 0, 0, 0, 1]),
        (1, [0.1] * 11, [0] * 10 + [1]),
        (1, [1 / 6] * 7, [0] * 6 + [1]),
        (2, [0.6] * 3, [0, 0, 1]),
        (2, [0.6, 0.4, 1], [0, 0, 0]),
        (2, [0.1, 2], [0, 1]),
        (2, [1, 0.1, 1], [0, 0, 1]),
        (2, [2, 0.1], [0, 1]),
        (2, [1.5, 0.5], [0, 1]),
    ],
)
def test_a_fraction_lies_within_one_gpu(on_node, gpus, needs, starts):
    assert on_node({"gpus": gpus}, *({"gpus": need} for need in needs)) == starts


def test_a_job_on_several_nodes_shares_a_gpu_on_each(on_node):
    half = {"nodes": 2, "cpus": 2, "gpus_per_node": 0.5}
    assert on_node({"count": 2, "gpus": 1}, half, half, half) == [0, 0, 1]


@pytest.mark.parametrize("site", [{}, {"node_types": [{"name": "g", "cpus": 8, "gpus": 1}]}])
def test_thousandths_of_a_gpu(run, write, site):
    pods = "name,cpu_milli,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
    result = run({"a": {"workload": write(pods + "p,1000,1,250,0,1000,0\n" * 4), **site}})
    assert column(result, "start") == [0] * 4
    assert column(result, "gpus") == result.allocations["gpus"].to_list() == [0.25] * 4
    assert result.summary["sites"]["a"]["gpus"] == 1
    assert result.summary["gpu_utilization"] == pytest.approx(1)


def test_shards_are_spread_over_the_gpus(under, conf):
    files = conf("CPUs=16 Gres=gpu:2,shard:8")
    assert under(files, *[{"gpu_shards": 1}] * 9) == [0] * 8 + [1]
    assert under(files, *[{"gpu_shards": 3}] * 3) == [0, 0, 1]
    assert under(files, {"gpu_shards": 1}, {"gpus": 1}, {"gpus": 1}) == [0, 0, 1]
    assert under(files, {"gpu_shards": 5}, {"gpus": 1}) == [None, 0]


def test_shards_may_lie_on_several_gpus_where_slurm_allows_it(under, conf):
    files = conf("CPUs=16 Gres=gpu:2,shard:8", "CR_Core,MULTIPLE_SHARING_GRES_PJ")
    assert under(files, {"gpu_shards": 5}, {"gpu_shards": 3}, {"gpu_shards": 1}) == [0, 0, 1]


def test_gres_conf_gives_each_gpu_its_own_shards(run, conf, write):
    gres = (
        "Name=gpu File=/dev/nvidia[0-2]\n"
        "Name=shard Count=2 File=/dev/nvidia0\nName=shard Count=8 File=/dev/nvidia2"
    )
    files = [conf("CPUs=16 Gres=gpu:3,shard:10"), write(gres, "gres.conf")]
    result = run({"a": {"hardware": files, "jobs": hourly(*[{"gpu_shards": 2}] * 6)}})
    assert hours(result) == [0] * 5 + [1]
    assert sorted(column(result, "gpus")[:5]) == [0.25] * 4 + [1]


def test_mps_runs_on_one_gpu_of_a_node_unless_all_may_share(under, conf, write):
    files, needs = conf("CPUs=16 Gres=gpu:2,mps:200"), [{"mps": 50}] * 5
    assert under(files, *needs) == [0, 0, 1, 1, 2]
    assert under(files, {"gpus": 1}, {"mps": 50}) == [0, 0]
    gres = write("Name=mps Count=200 Flags=all_sharing", "gres.conf")
    assert under([files, gres], *needs) == [0, 0, 0, 0, 1]


def test_at_home_shards_are_only_on_the_nodes_that_have_them(run, conf, write):
    files = conf("CPUs=8 Gres=gpu:a100:1,shard:a100:2", more="NodeName=n2 CPUs=8 Gres=gpu:4")
    log = write(sacct(*[("gres/shard:a100=1,gres/shard=1", 0, "n1")] * 3))
    result = run({"a": {"hardware": files, "workload": log}})
    assert (hours(result), column(result, "gpus")) == ([0, 0, 1], [0.5] * 3)


@pytest.mark.parametrize("policy", [*SHARING, "ideal"])
def test_at_another_site_shards_are_the_same_fraction_of_a_gpu(run, policy):
    node = {"name": "g", "cpus": 16, "gpus": 1}
    jobs = [job(60 * number, HOUR, gpu_shards=1) for number in range(5)]
    sites = {
        "a": {"node_types": [node | {"shards": 2}], "jobs": jobs},
        "b": {"node_types": [node]},
        "c": {"nodes": 8},
    }
    result = run(sites, {"grid.policy": policy})
    assert "c" not in column(result, "site")
    assert column(result, "state") == ["completed"] * 5
    assert sum(start < HOUR for start in column(result, "start")) <= 4
    if policy in ("sender", "ideal"):
        assert hours(result) == [0, 0, 0, 0, 1]


def test_shards_that_no_site_has_are_a_whole_gpu(run):
    jobs = hourly(*[{"gpu_shards": 1}] * 2)
    result = run({"a": {"node_types": [{"name": "g", "cpus": 8, "gpus": 1}], "jobs": jobs}})
    assert hours(result) == [0, 1]
    assert any("no site has shards" in notice for notice in result.summary["notices"])


SHARD, WHOLE = "gres/shard=1", "gres/gpu=1"
TYPED = [f"gres/gpu:{name}=1,gres/gpu=1" for name in ("a100", "1g.10gb")]


@pytest.mark.parametrize(
    ("runs", "gpus"),
    [
        ([(TYPED[0], 0), (TYPED[0], 1), (TYPED[1], 0), (TYPED[1], 0), (TYPED[1], 1)], 3),
        ([(SHARD, 0)] * 3 + [(SHARD, 1)], 1),
        ([(WHOLE, 0)] * 2 + [(SHARD, 1)] * 4 + [(SHARD, 2)], 2),
        ([("gres/mps=60", 0)] * 3 + [("gres/mps=60", 1)], 3),
    ],
    ids=["slices", "shards", "whole GPUs and shards", "mps"],
)
def test_inferred_gpus_give_the_recorded_starts(cli, write, runs, gpus):
    write(sacct(*((tres, hour, "g1") for tres, hour in runs)), "log.txt")
    assert cli("init", "mine", "log.txt")[0] == 0
    for source in ("log.txt", "mine.toml"):
        result = peergrid.run(peergrid.load(source), engine="inline")
        assert hours(result) == [hour for _, hour in runs]
        assert result.summary["sites"]["log"]["gpus"] == gpus


def test_inferred_gpus_count_each_that_a_fraction_needs(run):
    jobs = [job(0, HOUR, gpus=share, wait=0) for share in (0.6, 0.6, 0.6, 0.4, 1)]
    result = run({"a": {"jobs": jobs}})
    assert (hours(result), result.summary["sites"]["a"]["gpus"]) == ([0] * 5, 4)


def test_a_component_may_ask_for_shards(run, conf, write):
    log = sacct((SHARD, 0, "n1"), (WHOLE, 0, "n1"), (SHARD, 0, "n1"), (SHARD, 0, "n1"))
    log = write(log.replace("\n1|", "\n1+0|").replace("\n2|", "\n1+1|"))
    result = run({"a": {"hardware": conf("CPUs=8 Gres=gpu:2,shard:4"), "workload": log}})
    assert (hours(result), column(result, "gpus")) == ([0, 0, 1], [1.5, 0.5, 0.5])


@pytest.mark.parametrize("seed", range(6))
def test_backfilling_delays_no_job_that_waits_for_gpus(run, seed):
    random = Random(seed)
    node = {
        "name": "g",
        "count": 2,
        "cpus": 8,
        "threads": 2,
        "gpus": {"a": 1, "b": 2},
        "shards": 12,
    }
    partitions = [{"name": "no"}, {"name": "by2", "oversubscribe": 2}]
    needs = [
        {"gpus": 0.6},
        {"gpus": 2},
        {"gpus": 1, "gpu_type": "a"},
        {"gpu_shards": 3},
        {"cpus": 7},
    ]
    running = [job(0, random.randint(10, 99)) | random.choice(needs) for _ in range(5)]
    first = job(1, 50, 9, gpus=random.choice([4, 6]), partition=random.choice(["no", "by2"]))
    later = [job(2, random.randint(1, 300)) | random.choice(needs) for _ in range(20)]
    site = {
        "node_types": [node],
        "partitions": partitions,
        "scheduler": {"backfill": "conservative"},
    }
    alone, crowded = (run({"a": site | {"jobs": [*running, first, *rest]}}) for rest in ([], later))
    assert column(crowded, "start")[:6] == column(alone, "start")
    assert column(alone, "start")[5] in [1, *column(alone, "finish")]


def test_a_restart_keeps_each_jobs_part_of_its_gpu(run):
    jobs = [job(0, HOUR, gpus=0.6), job(0, HOUR, gpus=0.6), job(900, HOUR, gpus=0.6)]
    site = {
        "node_types": [{"name": "g", "cpus": 8, "gpus": 2}],
        "jobs": [*jobs, job(900, 9, gpus=0.4)],
    }
    fault = {"kind": "kill", "site": "a", "at": 100, "duration": 10, "keep_jobs": True}
    result = run({"a": site}, {"fault": [fault]})
    assert (column(result, "start"), column(result, "attempts")) == ([0, 0, HOUR, 900], [1] * 4)


def test_a_shared_gpu_draws_its_share_and_is_explained(run, cli):
    node = {"name": "g", "cpus": 16, "gpus": 2, "watts": {"idle": 0, "busy": 1000}}
    result = run({"a": {"node_types": [node], "jobs": hourly({"gpus": 0.5})}})
    assert result.summary["energy_kwh"] == pytest.approx(0.25)
    result.save("out")
    assert "gave it 0.5 of a GPU" in cli("explain", "out", "a/1")[1]
    assert cli("report", "out")[0] == cli("audit", "out")[0] == 0
    assert pl.read_parquet("out/workload.parquet")["gpus"].to_list() == [0.5]


@pytest.mark.parametrize(
    ("node", "select", "at_once"),
    [
        (CORES, "CR_Core", 4),
        (CORES, "CR_Core_Memory", 4),
        (CORES, "CR_CPU", 4),
        ("CPUs=8", "CR_CPU", 8),
        ("CPUs=8 ThreadsPerCore=2", "CR_Core", 4),
        (f"CPUs=4 {CORES}", "CR_Core", 4),
        (f"{CORES} CoreSpecCount=1", "CR_Core", 3),
        (CORES, "CR_Socket", 2),
        (f"CPUs=4 {CORES}", "CR_Socket_Memory", 2),
        ("CPUs=8 CoresPerSocket=4", "CR_Socket", 2),
    ],
)
def test_jobs_share_no_core_or_socket(under, conf, node, select, at_once):
    assert under(conf(node, select), *[{}] * (at_once + 1)) == [0] * at_once + [1]


@pytest.mark.parametrize(
    ("listing", "at_once"),
    [
        ("NodeName=n1 CoresPerSocket=2 CPUTot=8 Sockets=2 Boards=2 ThreadsPerCore=2", 4),
        ("NodeName=n1 CoresPerSocket=2 CPUTot=4 Sockets=2 Boards=2 ThreadsPerCore=2", 4),
        ("NODELIST CPUS S:C:T\nn1 8 2:2:2", 4),
        ("NODELIST CPUS S:C:T\nn1 4 2:2:2", 4),
        ("HOSTNAMES|CPUS|SOCKETS|CORES|THREADS\nn1|8|2|2|2", 4),
    ],
)
def test_listings_show_threads(under, write, listing, at_once):
    assert under(write(listing, "nodes.txt"), *[{}] * (at_once + 1)) == [0] * at_once + [1]


def test_one_job_uses_all_the_threads_of_its_cores(under, conf):
    assert under(conf(CORES), {"cpus": 3}, {"cpus": 4}, {}) == [0, 0, 1]
    assert under(conf(CORES), {"cpus": 8}) == [0]


def test_a_partition_may_take_sockets_where_the_cluster_takes_cores(under, conf):
    assert under(conf(CORES, partition="SelectTypeParameters=CR_Socket"), {}, {}, {}) == [0, 0, 1]


def test_one_task_per_core(under, conf):
    files = conf(CORES, "CR_Core,CR_ONE_TASK_PER_CORE")
    assert under(files, *[{"cpus": 2}] * 3) == [0, 0, 1]
    assert under(files, *[{"cpus": 2, "tasks": 1}] * 5) == [0, 0, 0, 0, 1]
    assert under(files, *[{"cpus": 2, "wait": 0}] * 5) == [0, 0, 0, 0, 1]
    assert under(files, {"cpus": 5}, {"cpus": 4}) == [None, 0]


def test_default_memory_covers_every_thread_of_a_core(under, conf):
    files = conf(f"{CORES} RealMemory=4000", "CR_Core_Memory", "DefMemPerCPU=1000")
    assert under(files, {}, {}, {}) == [0, 0, 1]


@pytest.mark.parametrize(
    ("select", "default", "need", "starts"),
    [
        ("CR_Core_Memory", "", {"memory": ""}, [0, 1]),
        ("CR_Core_Memory", "", {"memory": 0, "cpus": 2}, [0, 1]),
        ("CR_Core_Memory", "", {}, [0, 0]),
        ("CR_Core", "", {"memory": ""}, [0, 0]),
        ("CR_Core_Memory", "DefMemPerCPU=1000", {"memory": ""}, [0, 0]),
        ("CR_Core_Memory", "DefMemPerGPU=4000", {"memory": "", "gpus": 1}, [0, 0]),
        ("CR_Core_Memory", "DefMemPerGPU=4001", {"memory": "", "gpus": 1}, [0, 1]),
    ],
)
def test_a_job_with_no_memory_and_no_default_gets_all(under, conf, select, default, need, starts):
    files = conf("CPUs=8 RealMemory=8000 Gres=gpu:2", select, more=default)
    assert under(files, need, need) == starts


def test_all_memory_is_that_of_each_node_that_the_job_gets(under, conf):
    files = conf(
        "CPUs=4 RealMemory=8000", "CR_Core_Memory", more="NodeName=n2 CPUs=4 RealMemory=90"
    )
    assert under(files, {"cpus": 6}, {"memory": "1MB"}) == [0, 1]
    assert under(files, {}, {"memory": "1MB"}, {}) == [0, 0, 1]


def test_a_workload_can_say_that_its_jobs_ask_for_no_memory(run, conf):
    files, bag = conf("CPUs=8 RealMemory=8000", "CR_Core_Memory"), {"model": "bag", "jobs": 2}
    site = {"hardware": files, "workload": bag | {"runtime": HOUR}}
    result = run({"a": site})
    assert hours(result) == [0, 0]
    assert any("workload.memory=0" in notice for notice in result.summary["notices"])
    assert hours(run({"a": site}, {"site.a.workload.memory": 0})) == [0, 1]


@pytest.mark.parametrize(("select", "second"), [("CR_Core_Memory", 1), ("CR_Core", 0)])
def test_mem_0_is_all_of_the_memory_whatever_the_default(run, conf, write, select, second):
    log = "JobID|Submit|Elapsed|NCPUS|ReqMem\n" + "".join(
        f"{number}|1767600000|01:00:00|1|{memory}\n" for number, memory in enumerate(["0n", "1Mn"])
    )
    files = conf("CPUs=8 RealMemory=8000", select, "DefMemPerCPU=10")
    assert hours(run({"a": {"hardware": files, "workload": write(log)}})) == [0, second]


@pytest.mark.parametrize(
    ("sharing", "at_once"),
    [("FORCE", 8), ("FORCE:3", 6), ("FORCE:1", 2), ("YES:4", 2), ("EXCLUSIVE", 1)],
)
def test_oversubscribed_cores(under, conf, sharing, at_once):
    files = conf("CPUs=4 ThreadsPerCore=2", partition=f"OverSubscribe={sharing}")
    assert under(files, *[{}] * (at_once + 1)) == [0] * at_once + [1]


@pytest.mark.parametrize(
    "text",
    [
        "SelectType=select/linear\nNodeName=n1 CPUs=8\nPartitionName=p Nodes=n1 Shared=FORCE:2",
        "NodeName=n1 CPUTot=1\nPartitionName=p Nodes=n1 OverSubscribe=FORCE:2 TotalNodes=1",
        "PARTITION OVERSUBS CPUS NODELIST\np* FORCE:2 1 n1",
    ],
    ids=["linear", "scontrol", "sinfo"],
)
def test_oversubscribed_nodes(under, write, text):
    assert under(write(text, "hardware.txt"), {}, {}, {}) == [0, 0, 1]


def test_oversubscription_shares_neither_gpus_nor_memory_and_widens_no_job(under, conf):
    files = conf("CPUs=4 RealMemory=8000 Gres=gpu:1", "CR_Core_Memory", "OverSubscribe=FORCE")
    assert under(files, {"gpus": 1}, {"gpus": 1}) == [0, 1]
    assert under(files, *[{"memory": "5GB"}] * 2) == [0, 1]
    assert under(files, {"cpus": 5}, {"cpus": 4}, {"cpus": 4, "exclusive": 1}) == [None, 0, 0]


def test_idle_nodes_are_taken_before_any_is_oversubscribed(run):
    site = {
        "node_types": [{"name": "n", "count": 2, "cpus": 2}],
        "jobs": hourly(*[{"cpus": 2}] * 2),
    }
    result = run({"a": site | {"partitions": [{"name": "p", "oversubscribe": 2}]}})
    assert result.allocations["node_list"].to_list() == ["n1", "n2"]


def test_partitions_that_share_a_node_each_keep_their_own_rule(on_node):
    partitions = [{"name": "no"}, *({"name": f"by{n}", "oversubscribe": n} for n in (2, 3))]

    def starts(*names):
        needs = ({"partition": name} for name in names)
        return on_node({"cpus": 2}, *needs, partitions=partitions)

    assert starts("no", "no", "no") == [0, 0, 1]
    assert starts("no", "by2") == starts("by2", "no") == [0, 1]
    assert starts(*["by2"] * 5, *["by3"] * 7) == [0] * 4 + [1] + [0] * 6 + [1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shards": 4}, "shards needs gpus"),
        ({"gpus": 2, "shards": [1, 2, 3]}, "lists 3 GPUs"),
        ({"gpus": {"a": 1}, "gpu_type": "a"}, "leave out gpu_type"),
        ({"gpus": {"a": "many"}}, "one for each type"),
        ({"gpus": 0.5}, "whole number"),
        ({"cpus": 3, "threads": 2}, "multiple of threads"),
    ],
)
def test_nodes_that_cannot_be(on_node, keys, message):
    with pytest.raises(peergrid.InputError, match=message):
        on_node(keys, {})
