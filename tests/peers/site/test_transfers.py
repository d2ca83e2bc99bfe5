import pytest

from tests.helpers import column

FAST_WIRE = {"network.latency": "1ms"}


def job(input="50MB", output=0, submit=0, runtime=100, cpus=1):
    return {"submit": submit, "runtime": runtime, "cpus": cpus, "input": input, "output": output}


def about(*seconds):
    return pytest.approx(seconds, abs=0.01)


def test_input_comes_before_the_start_and_output_before_the_return(run):
    result = run({"a": {"nodes": 0, "jobs": [job(output="25MB")]}, "b": {"nodes": 1}}, FAST_WIRE)
    assert result.jobs.select("start", "finish", "returned").row(0) == about(10, 110, 115)
    figures = [
        result.summary[key] for key in ("mean_blocked", "transfer_share", "migrated_data_share")
    ]
    assert figures == about(10, 15 / 115, 1)


def test_two_transfers_on_one_link_take_twice_as_long(run):
    result = run({"a": {"nodes": 0, "jobs": [job(), job()]}, "b": {"nodes": 2}}, FAST_WIRE)
    assert column(result, "start") == about(20, 20)


def test_opposite_directions_share_a_link(run):
    def site(has, needs):
        return {"nodes": 1, "attributes": {has: True}, "jobs": [job() | {"requires": needs}]}

    assert column(run({"a": site("x", "y"), "b": site("y", "x")}, FAST_WIRE), "start") == about(
        20, 20
    )


def test_sites_on_one_lan_use_its_speed(run):
    sites = {"a": {"nodes": 0, "lan": "x", "jobs": [job()]}, "b": {"nodes": 1, "lan": "x"}}
    assert column(run(sites, FAST_WIRE), "start") == about(0.5)


def test_a_job_without_its_input_is_passed_over(run):
    sites = {"a": {"nodes": 0, "jobs": [job()]}, "b": {"nodes": 1, "jobs": [(1, 30, 1)]}}
    assert column(run(sites, FAST_WIRE | {"grid.threshold": "1h"}), "start") == about(31, 1)


@pytest.mark.parametrize("policy", ["sender", "central"])
@pytest.mark.parametrize(("aware", "site", "start"), [(True, "a", 500), (False, "b", 1010)])
def test_a_blind_bid_still_pays_for_its_transfer(run, policy, aware, site, start):
    a = {"nodes": 1, "jobs": [job(0, runtime=500), job("5GB", submit=10)]}
    changes = FAST_WIRE | {"grid.data_aware": aware, "grid.policy": policy}
    moved = run({"a": a, "b": {"nodes": 1}}, changes).jobs.row(1, named=True)
    assert (moved["site"], moved["start"]) == (site, pytest.approx(start, abs=0.01))


def test_a_bidder_counts_the_flows_it_knows_of(run):
    sites = {"a": {"nodes": 0, "jobs": [job("500MB"), job("500MB", submit=1)]}}
    sites |= {"fast": {"nodes": 2, "speed": 2}, "slow": {"nodes": 2}}
    assert column(run(sites), "site") == ["fast", "slow"]


def test_sizes_default_to_the_jobs_work(run):
    changes = FAST_WIRE | {"workload.data_per_cpu_second": "100kB", "workload.output_ratio": 0.5}
    result = run({"a": {"nodes": 0, "jobs": [(0, 100, 2)]}, "b": {"nodes": 2}}, changes)
    assert result.jobs.select("start", "returned").row(0) == about(4, 106)
