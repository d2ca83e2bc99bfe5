"""Small cases on named nodes, each worked out by hand."""

import polars as pl
import pytest

import peergrid
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import as_toml
from tests.helpers import SHARING, column, job

pytestmark = pytest.mark.slow

CPU = {"name": "c", "count": 2, "cpus": 8, "memory": "16GB"}
GPU = {"name": "g", "cpus": 8, "memory": "64GB", "gpus": 2, "gpu_type": "A100", "features": ["nv"]}
APART = [{"name": "cpu", "node_types": ["c"]}, {"name": "gpu", "node_types": ["g"]}]


def site(*jobs, types=(CPU, GPU), **keys):
    return {"node_types": list(types), "jobs": list(jobs), **keys}


def starts(run, *jobs, **keys):
    return column(run({"a": site(*jobs, **keys)}), "start")


def places(result):
    return [nodes for _, nodes in sorted(result.allocations["job", "node_list"].rows())]


@pytest.mark.parametrize(
    "need",
    [
        {"gpus": 2},
        {"memory": "40GB"},
        {"features": "nv", "cpus": 5},
        {"features": "nv", "exclusive": 1},
    ],
)
def test_jobs_wait_for_what_only_one_node_has(run, need):
    result = run({"a": site(job(0, 10) | need, job(1, 10) | need, job(2, 10))})
    assert column(result, "start") == [0, 10, 2]
    assert places(result) == ["g1", "g1", "c1"]


@pytest.mark.parametrize(
    "need",
    [
        {"gpus": 3},
        {"gpus": 1, "gpu_type": "h100"},
        {"features": "nv ib"},
        {"cpus": 9, "nodes": 1},
        {"cpus": 4, "nodes": 4},
        {"cpus": 2, "nodes": 2, "memory": "40GB"},
    ],
)
def test_a_job_that_no_nodes_suit_is_rejected(run, need):
    assert column(run({"a": site(job(0, 10) | need)}), "state") == ["rejected"]


def test_a_total_may_be_spread_but_a_share_must_fit_on_one_node(run):
    busy = [job(0, 10, 6, nodes=1)] * 2
    assert starts(run, *busy, job(1, 5, 4), types=[CPU]) == [0, 0, 1]
    assert starts(run, *busy, job(1, 5, 4, nodes=1), types=[CPU]) == [0, 0, 10]


def test_cpus_that_do_not_divide_evenly_are_not_rounded_up(run):
    assert starts(run, job(0, 10, 15, nodes=2), job(1, 5), job(2, 5), types=[CPU]) == [0, 1, 6]


def test_nodes_with_cpus_per_node_are_one_node_type(run):
    jobs = [job(0, 10, 6, nodes=1), job(0, 10, 6, nodes=1), job(1, 5, 4, nodes=1)]
    like = {"nodes": 2, "cpus_per_node": 8, "jobs": jobs, "scheduler": {"allocate": "cpus"}}
    assert column(run({"a": like}), "start") == [0, 0, 10]


@pytest.mark.parametrize("backfill", ["none", "easy", "conservative"])
def test_like_whole_nodes_give_the_schedule_of_a_count(run, backfill):
    jobs = [(n, 1 + n * 7 % 9, 1 + n * 5 % 16, 10) for n in range(50)]
    rules = {"backfill": backfill, "allocate": "nodes"}
    plain = run({"a": {"nodes": 4, "cpus_per_node": 4, "jobs": jobs, "scheduler": rules}})
    named = run({"a": site(*jobs, types=[{"name": "n", "count": 4, "cpus": 4}], scheduler=rules)})
    assert column(named, "start") == column(plain, "start")
    stays = named.allocations.with_columns(pl.col("node_list").str.split(",")).explode("node_list")
    assert len(stays) == plain.allocations["nodes"].sum()
    assert not stays.select(
        (pl.col("start") < pl.col("end").shift()).over("node_list").any()
    ).item()


def test_a_job_goes_as_fast_as_its_slowest_node(run):
    types = [{"name": "slow", "cpus": 2}, {"name": "fast", "cpus": 2, "speed": 2}]
    result = run({"a": site(job(0, 100, 2), job(0, 100, 2), job(200, 100, 4), types=types)})
    assert column(result, "finish") == [50, 100, 300]


@pytest.mark.parametrize("backfill", ["easy", "conservative"])
def test_backfilling_keeps_the_gpus_for_the_job_that_waits(run, backfill):
    jobs = [job(0, 10, gpus=1), job(1, 10, gpus=2), job(2, 20, gpus=1), job(3, 7, gpus=1)]
    jobs.append(job(4, 99, 2, features="nv"))  # it needs the node, but not what is reserved of it
    assert starts(run, *jobs, scheduler={"backfill": backfill}) == [0, 10, 20, 3, 4]


def test_slurm_reserves_whole_nodes(run):
    jobs = [job(0, 10, gpus=1), job(1, 10, 2, gpus=2), job(4, 99, 2, features="nv")]
    assert starts(run, *jobs, scheduler={"preset": "slurm"}) == [0, 10, 10]


@pytest.mark.parametrize(
    ("rules", "start"), [({}, 3), ({"depth": 2}, 30), ({"depth": 2, "window": 12}, 3)]
)
def test_depth_and_window_say_who_is_reserved_for(run, rules, start):
    jobs = [(0, 10, 2), (1, 10, 2), (2, 10, 3), (3, 50, 1)]
    assert column(run({"a": {"nodes": 3, "jobs": jobs, "scheduler": rules}}), "start")[3] == start


def test_a_blocked_partition_holds_up_no_other(run):
    jobs = [job(0, 10, gpus=2), job(1, 10, gpus=2), job(2, 10)]
    assert starts(run, *jobs, partitions=APART, scheduler={"backfill": "none"}) == [0, 10, 2]


def test_each_partition_has_its_own_reservation(run):
    jobs = [job(0, 99, gpus=2), job(0, 10, 8), job(1, 9, gpus=2), job(2, 10, 16), job(3, 50, 8)]
    assert starts(run, *jobs, partitions=APART) == [0, 0, 99, 10, 20]


@pytest.mark.parametrize(
    "limit", [{"max_time": 5}, {"max_nodes": 1}, {"max_cpus": 8}, {"min_nodes": 3}]
)
def test_a_partition_refuses_a_job_over_its_limits(run, limit):
    partitions = [{"name": "small", "default": True, **limit}, {"name": "any"}]
    jobs = [job(0, 10, 12, partition="small"), job(0, 10, 12)]
    result = run({"a": site(*jobs, partitions=partitions)})
    assert column(result, "state") == ["rejected", "completed"]
    assert "partition small" in column(result, "reason")[0]


def test_a_partition_gives_memory_to_jobs_that_state_none(run):
    partitions = [{"name": "p", "memory_per_cpu": "10GB"}]
    assert starts(run, *[job(0, 10)] * 3, types=[CPU], partitions=partitions) == [0, 0, 10]


def test_a_higher_tier_goes_first_and_may_preempt(run):
    partitions = [{"name": "scavenger"}, {"name": "owners", "tier": 1}]
    jobs = [job(t, 10, 24, partition=name) for t, name in enumerate(["scavenger"] * 2 + ["owners"])]
    assert starts(run, *jobs, partitions=partitions) == [0, 20, 10]
    assert starts(run, *jobs, partitions=partitions, scheduler={"preempt": "suspend"}) == [0, 20, 2]


def test_only_jobs_on_the_nodes_that_are_wanted_are_preempted(run):
    jobs = [job(0, 100, gpus=2), job(1, 100, 8), job(5, 10, gpus=1, priority=1)]
    result = run({"a": site(*jobs, scheduler={"order": "priority", "preempt": "suspend"})})
    assert column(result, "finish") == [110, 101, 15]
    assert set(result.allocations.filter(job="1")["node_list"]) == {"g1"}


def test_a_reservation_takes_the_nodes_that_it_names(run):
    rules = {"reservations": [{"name": "course", "at": 5, "duration": 20, "node_names": "g"}]}
    jobs = [job(0, 10, gpus=1), job(0, 10, 16), job(0, 10, gpus=1, queue="course")]
    assert starts(run, *jobs, scheduler=rules) == [25, 0, 5]


@pytest.mark.parametrize(("weight", "order"), [(None, [30, 20]), (0, [20, 30])])
def test_fair_share_counts_gpus(run, weight, order):
    """A GPU counts as four CPUs here, so the user of two has had more than the user of six CPUs."""
    jobs = [job(0, 20, gpus=2, user="x"), job(0, 20, 6, user="y")]
    jobs += [job(1, 10, 8, user=user) for user in "xy"]
    rules = {"order": "fairshare", "gpu_weight": weight}
    assert starts(run, *jobs, types=[GPU], scheduler=rules)[2:] == order


def test_fair_tree_ranks_accounts_before_users(run):
    """The new user of a busy account comes after a busy user of a quieter one."""
    jobs = [job(0, 10, 5, user="x", vo="a"), job(0, 10, 3, user="y", vo="b")]
    jobs += [job(1, 10, 8, user="z", vo="a"), job(2, 10, 8, user="y", vo="b")]
    rules = {"order": "priority", "weights": {"fairshare": 1}}
    assert starts(run, *jobs, types=[GPU], scheduler=rules)[2:] == [10, 20]
    assert starts(run, *jobs, types=[GPU], scheduler=rules | {"fairshare": "tree"})[2:] == [20, 10]


def test_a_node_fault_takes_the_jobs_on_that_node(run):
    fault = {"kind": "nodes", "site": "a", "at": 5, "duration": 20, "node_names": "g1"}
    result = run({"a": site(job(0, 10, gpus=1), job(0, 10), job(6, 10, 8))}, {"fault": [fault]})
    assert column(result, "attempts") == [2, 1, 1]
    assert column(result, "start")[0] >= 25
    assert column(result, "start")[1:] == [0, 6]


@pytest.mark.parametrize("policy", SHARING)
def test_a_gpu_job_goes_to_free_gpus_and_never_to_idle_cpus(run, policy):
    sites = {
        "home": site(job(0, 9000, gpus=2), job(600, 100, gpus=2)),
        "idle": {"nodes": 64},
        "other": site(types=[GPU]),
    }
    result = run(sites, {"grid.policy": policy, "grid.interval": 10})
    assert set(column(result, "site")) == {"home", "other"}
    assert column(result, "start")[1] < 700


def test_ideal_pools_gpus_apart_from_cpus(run):
    sites = {"home": site(*[job(0, 10, gpus=2)] * 3), "idle": {"nodes": 64}, "b": site(types=[GPU])}
    assert column(run(sites, {"grid.policy": "ideal"}), "start") == [0, 0, 10]


@pytest.mark.parametrize(
    ("mapping", "node"), [(None, "c1"), ({"gpu": "gpu"}, "g1"), ({"h/gpu": "gpu"}, "g1")]
)
def test_a_guest_gets_the_partition_that_it_needs_unless_it_is_mapped(run, mapping, node):
    home = {"nodes": 0, "jobs": [job(0, 10, partition="gpu")]}
    assert places(run({"h": home, "b": site(partitions=APART, partition_map=mapping)})) == [node]


def test_gpus_reach_the_results(run):
    result = run({"a": site(job(0, 10, gpus=1, partition="gpu"), job(0, 20), partitions=APART)})
    assert result.jobs["gpus", "partition"].rows() == [(1, "gpu"), (0, None)]
    assert result.allocations["gpus", "node_list"].rows() == [(1, "g1"), (0, "c1")]
    assert result.summary["gpu_utilization"] == 0.25


@pytest.mark.parametrize(
    ("keys", "changes", "complaint"),
    [
        ({"scheduler": {"sharing": "gang"}}, {}, 'sharing = "gang" cannot be combined with node'),
        ({"scheduler": {"owners": {"duration": 60}}}, {}, "owners cannot be combined"),
        ({}, {"grid.coallocate": True}, "coallocate cannot be combined"),
        ({"jobs": [job(0, 1, max_cpus=4)]}, {}, "max_cpus cannot be combined"),
        ({"nodes": 3}, {}, "only one of nodes and node_types"),
        ({"node_types": [CPU, CPU]}, {}, "are named 'c1'"),
        ({"node_types": [CPU | {"names": "n[1-3]"}]}, {}, "set count = 3"),
        ({"partitions": [{"name": "p", "node_types": ["cc"]}]}, {}, "did you mean 'c'"),
        ({"partition_map": {"x": "y"}}, {}, "unknown partition 'y'"),
        ({}, {"fault": [{"kind": "nodes", "site": "a", "node_names": "g2"}]}, "unknown node 'g2'"),
    ],
)
def test_what_cannot_be_modelled_is_refused(run, keys, changes, complaint):
    with pytest.raises(peergrid.InputError, match=complaint):
        run({"a": site(job(0, 1)) | keys}, changes)


def test_between_backfilling_passes_jobs_start_only_in_order(run):
    jobs = [(0, 100, 2), (1, 10, 3), (2, 10, 1), (105, 10, 1), (106, 10, 1)]
    result = run({"a": {"nodes": 3, "jobs": jobs, "scheduler": {"backfill_interval": 30}}})
    assert column(result, "start") == [0, 100, 30, 110, 110]


@pytest.mark.parametrize("rules", [{}, {"depth": 2}, {"backfill": "conservative"}])
def test_backfilling_does_not_delay_a_job_whose_shares_are_uneven(run, rules):
    jobs = [job(0, 10, 8), job(1, 10, 15, nodes=2), job(2, 99, 1)]
    assert starts(run, *jobs, types=[CPU], scheduler=rules)[1] == 10


def test_a_bid_counts_all_of_a_long_queue_that_has_moved_since_it_was_planned(run):
    """The site planned its queue for its own jobs at 0 s, and is free again at 1,000 s."""
    busy = site(*[job(0, 10, gpus=2)] * 100, types=[GPU])
    for other, winner in ((990, "other"), (1010, "busy")):
        sites = {
            "home": {"nodes": 0, "jobs": [job(25, 10, gpus=2)]},
            "busy": busy | {"partners": []},
            "other": site(job(0, other, gpus=2), types=[GPU], partners=[]),
        }
        assert column(run(sites), "site", home="home") == [winner]


def test_a_job_that_states_only_nodes_has_their_cpus(run):
    jobs = [{"submit": 0, "runtime": 10, "nodes": 2}] * 2
    result = run({"a": site(*jobs, types=[CPU]), "small": {"nodes": 8}})
    assert result.jobs["cpus", "start"].rows() == [(16, 0), (16, 10)]
    assert column(run({"a": site(*jobs, types=[CPU])}, {"grid.policy": "ideal"}), "start") == [
        0,
        10,
    ]


@pytest.mark.parametrize("types", [None, [{"name": "g", "gpus": 4}]])
def test_jobs_that_state_only_gpus_share_a_node(run, types):
    jobs = [{"submit": 0, "wait": 0, "runtime": 10, "gpus": 1, "nodes": 1}] * 4
    jobs.append({"submit": 1, "wait": 9, "runtime": 10, "gpus": 4, "nodes": 1})
    result = run({"a": {"node_types": types, "jobs": jobs}})
    assert column(result, "start") == [0, 0, 0, 0, 10]
    assert result.summary["gpu_utilization"] == 1


def test_like_nodes_that_a_fault_names_are_not_used(run):
    fault = {"kind": "nodes", "site": "a", "duration": 50, "node_names": "n1"}
    types = [{"name": "n", "count": 2}]
    result = run({"a": site(job(1, 10), types=types)}, {"fault": [fault, fault]})
    assert (column(result, "start"), places(result)) == ([1], ["n2"])


def test_a_guest_does_not_get_the_owners_tier(run):
    partitions = [{"name": "owners", "tier": 1}, {"name": "others"}]
    host = site(
        job(0, 100, 24, partition="others"), partitions=partitions, scheduler={"preempt": "requeue"}
    )
    assert run({"a": host, "h": {"nodes": 0, "jobs": [job(5, 10)]}}).summary["preemptions"] == 0


def test_a_slow_node_does_not_put_a_job_over_its_partitions_limit(run):
    types = [CPU, {"name": "slow", "cpus": 8, "speed": 0.5}]
    assert starts(run, job(0, 10), types=types, partitions=[{"name": "p", "max_time": 10}]) == [0]


def test_a_limit_on_nodes_that_cannot_bind_allows_any_spread(run):
    types = [{"name": "big", "cpus": 8}, {"name": "small", "cpus": 4}]
    assert starts(run, job(0, 10, 12), types=types, partitions=[{"name": "p", "max_nodes": 9}]) == [
        0
    ]


def test_inference_sees_a_workloads_defaults(run, write):
    workload = {"file": write("submit,runtime,cpus\n0,10,1\n"), "gpus": 1}
    assert run({"a": {"workload": workload}}).summary["gpu_utilization"] == 1


HETEROGENEOUS = """JobID|Partition|Submit|Start|Elapsed|NNodes|NCPUS|AllocTRES|State
1|gpu|1700000000|1700000000|00:10:00|1|1|cpu=1,gres/gpu=2|COMPLETED
2+0|cpu|1700000010|1700000600|00:05:00|2|16|cpu=16|COMPLETED
2+1|gpu|1700000010|1700000600|00:05:00|1|1|cpu=1,gres/gpu=2|COMPLETED
"""


@pytest.mark.parametrize("policy", ["local", "ideal"])
def test_the_components_of_a_heterogeneous_job_start_together(run, write, policy):
    both = {
        "node_types": [CPU, GPU],
        "partitions": APART,
        "workload": write(HETEROGENEOUS, "s.txt"),
    }
    result = run({"a": both}, {"grid.policy": policy})
    assert result.jobs["job", "start", "cpus", "gpus"].rows() == [("1", 0, 1, 2), ("2", 600, 17, 2)]
    assert policy == "ideal" or places(result) == ["g1", "c1,c2,g1"]


def test_each_component_must_keep_its_partitions_limit(run, write):
    partitions = [APART[0], APART[1] | {"max_time": 200}]
    both = {
        "node_types": [CPU, GPU],
        "partitions": partitions,
        "workload": write(HETEROGENEOUS, "s.txt"),
    }
    assert column(run({"a": both}), "state") == ["rejected"] * 2


@pytest.mark.parametrize(
    ("changes", "depth", "weights"),
    [
        ({"site.a.scheduler.weights.fairshare": 0}, 20, (7, 0)),
        ({"scheduler.weights.size": 1}, 20, (1, 9)),
        ({"preset": "slurm", "scheduler.depth": 500}, 500, (7, 9)),
        ({"site.a.scheduler.preset": "slurm", "scheduler.order": "sjf"}, 20, (7, 9)),
        ({"preset": "maui"}, 1, (1, 1)),
    ],
)
def test_only_keys_that_the_user_wrote_win_over_slurm_conf(
    scenario, write, changes, depth, weights
):
    conf = "NodeName=n\nPriorityWeightJobSize=7\nPriorityWeightFairshare=9\n"
    conf += "SchedulerParameters=bf_max_job_test=20"
    stated = scenario({"a": {"hardware": write(conf, "slurm.conf"), "jobs": [(0, 1, 1)]}}, changes)
    for one in (stated, peergrid.load(write(as_toml(stated), "resolved.toml"))):
        rules = set_up(one).grid.sites[0].rules
        assert (rules.depth, rules.weights.size, rules.weights.fairshare) == (depth, *weights)
