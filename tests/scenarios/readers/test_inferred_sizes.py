"""What a log leaves out does not shrink its site, and records that overlap do not swell it."""

import pytest

import peergrid
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import job


def site_of(scenario, jobs):
    setup = set_up(scenario({"a": {"jobs": jobs}}))
    return setup.grid.sites[0].machine, " ".join(setup.diagnostics.notices)


def in_turn(count, cpus, since=0, **more):
    return [job(since + 1000 * n, 1000, cpus, wait=0, **more) for n in range(count)]


@pytest.mark.parametrize("more", [{}, {"nodes": 1}, {"node_list": "n1"}, {"gpu_type": "t4"}])
def test_cpus_that_a_log_does_not_state_hold_no_job_back(run, more):
    jobs = [{"submit": 0, "wait": 0, "runtime": 100, "gpus": 8}]
    jobs += [{"submit": 200, "wait": 100 * n, "runtime": 100, "gpus": 1} for n in range(8)]
    summary = run({"a": {"jobs": [own | more for own in jobs]}}).summary
    assert (summary["states"], summary["mean_wait"]) == ({"completed": 9}, 0)


def test_nodes_that_a_log_does_not_state_turn_no_guest_away(run):
    pool = {"jobs": [job(0, 10, 64, gpus=8)]}
    guests = [job(100, 1000, 8, nodes=4, gpus=4, exclusive="yes")] * 2
    result = run({"a": pool, "b": {"nodes": 0, "jobs": guests}})
    assert result.summary["states"] == {"completed": 3}
    assert result.summary["max_wait"] < 10


@pytest.mark.parametrize(
    "more", [{}, {"nodes": 4}, {"gpus": 8}, {"node_list": "n[1-4]"}, {"node_list": "n1"}]
)
def test_records_that_overlap_do_not_size_the_site(scenario, more):
    overlapping = [job(50_100, 500, 64, wait=0, **more)] * 2
    machine, notices = site_of(scenario, in_turn(100, 64, **more) + overlapping)
    assert (machine.cpus, machine.gpus) == (64, more.get("gpus", 0))
    assert "contradict itself" in notices


def test_nor_in_a_log_of_nodes_alone(scenario):
    jobs = [{"submit": 1000 * n, "wait": 0, "runtime": 1000, "nodes": 48} for n in range(100)]
    machine, notices = site_of(scenario, [*jobs, jobs[50] | {"nodes": 32}])
    assert machine.nodes == 48
    assert "up to 80 " in notices


def test_a_machine_may_be_larger_than_its_widest_job(scenario):
    machine, _ = site_of(scenario, in_turn(100, 16) * 4 + [job(50_100, 500, 16, wait=0)] * 3)
    assert machine.cpus == 64


@pytest.mark.parametrize(
    "bursts",
    [
        [job(500_000, 100, 1, wait=0)] * 200,
        [job(50_000 * n + 10, 100, 2, wait=0) for n in range(1, 13)] * 2,
    ],
    ids=["many jobs", "often reached"],
)
def test_a_quiet_machine_keeps_a_peak_that_is_no_accident(scenario, bursts):
    machine, notices = site_of(scenario, in_turn(700, 2) * 2 + bursts)
    assert machine.cpus == (204 if len(bursts) == 200 else 8)
    assert "contradict" not in notices


def test_a_log_that_exceeds_its_own_header_is_said_to(write):
    rows = "".join(f"{n} 0 0 60 4 -1 -1 4 60 -1 1 1 1 1 1 1 -1 -1\n" for n in (1, 2))
    setup = set_up(peergrid.load(write("; MaxProcs: 4\n" + rows, "w.swf")))
    assert setup.grid.sites[0].machine.cpus == 4
    assert "up to 8 CPUs, and it states 4" in setup.diagnostics.notices[0]


def test_partitions_that_take_turns_at_one_machine_share_its_nodes(scenario):
    jobs = [job(0, 1000, 64, wait=1000 * n, partition="pq"[n % 2]) for n in range(6)]
    machine, notices = site_of(scenario, jobs)
    assert machine.cpus == 64
    assert "share all nodes" in notices


def test_a_partition_whose_jobs_wait_beside_idle_nodes_has_its_own(scenario):
    small = [job(5000, 1000, 16, wait=1000 * n, partition="small") for n in range(4)]
    assert site_of(scenario, in_turn(2, 64, partition="big") + small)[0].cpus == 80
