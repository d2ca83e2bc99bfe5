"""QOS and associations: their limits, which of them holds, and their terms of the priority."""

from dataclasses import replace
from random import Random

import polars as pl
import pytest

from peergrid.peers import records as r
from peergrid.policies.model.accounting import CAP_KEYS
from peergrid.policies.model.timebase import SECOND
from peergrid.scenarios.report.explain import tell
from peergrid.scenarios.results.audit import audit
from peergrid.scenarios.results.history import History
from tests.helpers import column, job

NODES = {
    "node_types": [{"name": "n", "count": 8, "cpus": 4, "gpus": 2, "memory": "8GiB"}],
    "partitions": [{"name": "p", "default": True}, {"name": "short", "max_time": 5}],
}
OVER_LIMIT = "ran past a limit of its queue, its QOS or its association"


@pytest.fixture
def on_nodes(run):
    return lambda jobs, **keys: run({"a": NODES | {"jobs": jobs, "scheduler": keys}})


def normal(**keys):
    return [{"name": "normal", **keys}]


@pytest.mark.parametrize("backfill", ["none", "easy", "conservative"])
@pytest.mark.parametrize(("of", "most"), [("", 2), ("_cpus", 17), ("_gpus", 11), ("_nodes", 5)])
@pytest.mark.parametrize(
    ("per", "right"),
    [
        ("", [0, 0, 10, 10, 20]),
        ("_per_user", [0, 0, 10, 0, 10]),
        ("_per_account", [0, 0, 10, 10, 0]),
    ],
)
def test_a_job_at_a_limit_waits_and_holds_up_nobody(on_nodes, backfill, of, most, per, right):
    whose = [("x", "a"), ("x", "a"), ("x", "a"), ("y", "a"), ("x", "b")]
    jobs = [job(0, 10, 8, gpus=4, user=user, vo=account) for user, account in whose]
    qos = normal(**{f"max_running{of}{per}": most})
    assert column(on_nodes(jobs, qos=qos, backfill=backfill), "start") == right


@pytest.mark.parametrize(
    ("key", "most", "told"),
    [
        *[("max_cpus", 7, 7), ("max_gpus", 2, 2), ("max_nodes", 1, 1), ("max_time", 9, "9 s")],
        *[("max_running_cpus", 7, 7), ("max_running_gpus_per_user", 2, 2)],
    ],
)
@pytest.mark.parametrize(
    ("table", "name", "owner"),
    [("qos", "normal", "QOS normal"), ("accounts", "lab", "account lab"), ("users", "x", "user x")],
)
def test_a_job_that_could_never_run_is_rejected_with_the_limit(
    on_nodes, key, most, told, table, name, owner
):
    jobs = [job(0, 10, 8, gpus=3, user="x", vo="lab"), job(0, 9, 4, gpus=2, user="x", vo="lab")]
    result = on_nodes(jobs, **{table: [{"name": name, key: most}]})
    assert column(result, "state") == ["rejected", "completed"]
    limit = f"{key} = {told} of {owner}"
    assert column(result, "reason")[0] == f"over a limit even when alone: at a, {limit}"
    assert f"even alone, it is over the limit {limit}" in story(result, "a/1")


def story(result, name):
    return [line for *_, line in tell(result._history, name)]


def test_a_job_on_whole_nodes_counts_all_their_cpus(run):
    site = {"nodes": 4, "cpus_per_node": 4, "jobs": [job(0, 10)] * 3}
    for allocate, right in (("nodes", [0, 0, 10]), ("cpus", [0, 0, 0])):
        keys = {"qos": normal(max_running_cpus=8), "allocate": allocate}
        assert column(run({"a": site | {"scheduler": keys}}), "start") == right


def nodes_of(result):
    return result.allocations.sort("job")["node_list"].to_list()


@pytest.mark.parametrize("backfill", ["easy", "conservative"])
def test_a_node_that_jobs_share_counts_once(on_nodes, backfill):
    """The other user's node is the fullest, so that jobs with no limit would go there."""
    jobs = [job(0, 20, 2, user="x"), job(0, 20, 3, user="y"), *[job(1, 10, user="x")] * 3]
    result = on_nodes(jobs, qos=normal(max_running_nodes_per_user=1), backfill=backfill)
    assert column(result, "start") == [0, 0, 1, 1, 11]
    assert nodes_of(result) == ["n1", "n2", "n1", "n1", "n1"]


def test_jobs_that_do_not_pack_are_held_by_a_limit_on_nodes(on_nodes):
    jobs = [job(0, 10, gpus=2, user=user) for user in "xxxy"]
    result = on_nodes(jobs, qos=normal(max_running_nodes_per_user=2), backfill="none")
    assert column(result, "start") == [0, 0, 10, 0]
    limit = "max_running_nodes_per_user = 2 of QOS normal"
    assert f"for 10 s of its wait, it was at the limit {limit}" in story(result, "a/3")


def test_a_job_spreads_over_no_more_nodes_than_it_may(on_nodes):
    jobs = [job(0, 10, 24, nodes=8, qos="free"), job(1, 5, 4)]
    for most, start in ((8, 1), (2, 10)):
        result = on_nodes(jobs, qos=[*normal(max_nodes=most), {"name": "free"}])
        assert column(result, "start") == [0, start]


def at_once(on_nodes, **keys):
    """How many of one user's jobs start at once."""
    jobs = [job(0, 10, user="x", vo="lab", qos="own")] * 8
    return column(on_nodes(jobs, **keys), "start").count(0)


@pytest.mark.parametrize(
    ("most", "right"),
    [
        ((6, 5, 4, 3, 2), 6),
        ((None, 5, 4, 3, 2), 5),
        ((None, None, 4, 3, 2), 4),
        ((None, None, None, 3, 2), 3),
        ((None, None, None, None, 2), 2),
    ],
)
def test_the_first_limit_in_slurms_order_holds_even_if_it_is_looser(on_nodes, most, right):
    theirs, own, user, lab, root = ({"max_running_per_user": n} for n in most)
    keys = {
        "qos": [{"name": "theirs"} | theirs, {"name": "own"} | own],
        "partition_qos": {"p": "theirs"},
        "users": [{"name": "x", "account": "lab"} | user],
        "accounts": [{"name": "lab"} | lab, {"name": "root"} | root],
    }
    assert at_once(on_nodes, **keys) == right
    keys["qos"][1]["over_partition_qos"] = True
    assert at_once(on_nodes, **keys) == min(right, 5)


def test_totals_hold_all_the_way_up_unless_a_qos_sets_the_same(on_nodes):
    accounts = [
        {"name": "lab", "parent": "top", "max_running": 5},
        {"name": "top", "max_running": 3},
    ]
    for qos, right in (({}, 3), ({"max_running": 7}, 7), ({"max_running_cpus": 7}, 3)):
        assert at_once(on_nodes, accounts=accounts, qos=[{"name": "own"} | qos]) == right


def test_a_job_counts_towards_a_total_that_does_not_bind_it(starts):
    keys = {"accounts": [{"name": "root", "max_running": 2}]}
    keys["qos"] = [{"name": "wide", "max_running": 9}]
    assert starts(8, [*[job(0, 10, qos="wide")] * 3, job(1, 5)], **keys) == [0, 0, 0, 10]


def test_sibling_accounts_share_their_parents_total(starts):
    accounts = [{"name": name, "parent": "top"} for name in "ab"]
    accounts.append({"name": "top", "max_running_cpus": 4, "shares": "parent"})
    jobs = [job(0, 10, 3, vo="a"), job(0, 10, 2, vo="b"), job(0, 10, 3, vo="c"), job(0, 5, vo="b")]
    assert starts(16, jobs, accounts=accounts) == [0, 10, 0, 0]


def test_the_nearest_default_qos_holds(cluster_of):
    qos = [{"name": name, "max_cpus": 0} for name in ("normal", "site", "lab", "user", "named")]
    keys = {"qos": qos, "accounts": [{"name": "lab", "default_qos": "lab"}]}
    keys["users"] = [{"name": "x", "default_qos": "user"}]
    jobs = [job(0, 1, qos="unlisted"), job(0, 1, vo="lab"), job(0, 1, vo="lab", user="x")]
    jobs.append(job(0, 1, vo="lab", user="x", qos="named"))
    for default, first in ((None, "normal"), ("site", "site")):
        reasons = column(cluster_of(1, jobs, **keys, default_qos=default), "reason")
        assert [reason.split()[-1] for reason in reasons] == [first, "lab", "user", "named"]


def test_a_partitions_time_limit_holds_unless_the_qos_lifts_it(on_nodes):
    qos = [{"name": "long", "max_time": 20}]
    qos.append({"name": "longer", "max_time": 20, "over_partition_time": True})
    jobs = [job(0, 10, partition="short", qos=name) for name in ("long", "longer")]
    jobs.append(job(0, 30, partition="short", qos="longer"))
    assert column(on_nodes(jobs, qos=qos), "state") == ["rejected", "completed", "rejected"]


def test_a_job_takes_a_partition_whose_qos_allows_it(on_nodes):
    keys = {"qos": [{"name": "small", "max_cpus": 2}], "partition_qos": {"p": "small"}}
    result = on_nodes(
        [job(0, 9, 2), job(0, 1, 3), job(0, 1, 3, partition="p"), job(0, 9, 3)], **keys
    )
    assert column(result, "state") == ["completed", "completed", "rejected", "rejected"]


@pytest.mark.parametrize(
    ("key", "most"),
    [("max_cpus", 6), ("max_running_cpus", 6), ("max_nodes", 3), ("max_running_nodes", 3)],
)
def test_a_job_grows_only_within_its_limits(run, key, most):
    site = {"nodes": 8, "cpus_per_node": 2, "jobs": [job(0, 60, 2, max_cpus=16)]}
    result = run({"a": site | {"scheduler": {"qos": normal(**{key: most})}}})
    assert result.allocations["cpus"].max() == 6


@pytest.mark.parametrize(("is_open", "state"), [(False, "rejected"), (True, "completed")])
def test_a_qos_means_nothing_at_another_site_unless_it_is_open(run, is_open, state):
    qos = [*normal(max_time=5), {"name": "long", "open_to_guests": is_open}]
    sites = {"a": {"nodes": 0, "jobs": [job(0, 10, qos="long")]}}
    result = run(sites | {"b": {"nodes": 1, "scheduler": {"qos": qos}}}, {"grid.policy": "sender"})
    assert column(result, "state") == [state]


def test_at_another_site_an_account_is_the_same_and_a_user_is_not(run):
    keys = {"accounts": [{"name": "lab", "max_cpus": 2}], "users": [{"name": "x", "max_cpus": 0}]}
    sites = {"a": {"nodes": 0, "jobs": [job(0, 1, cpus, user="x", vo="lab") for cpus in (2, 3)]}}
    result = run(sites | {"b": {"nodes": 4, "scheduler": keys}}, {"grid.policy": "sender"})
    assert column(result, "state") == ["completed", "rejected"]
    assert "at b, max_cpus = 2 of account lab" in column(result, "reason")[1]


def test_a_bid_allows_for_a_limit(run):
    jobs = [job(0, 5000, user="x"), job(1, 5000, user="x"), job(2, 5000, user="y")]
    keys = {"qos": normal(max_running_per_user=1)}
    sites = {"a": {"nodes": 8, "jobs": jobs, "scheduler": keys}, "b": {"nodes": 8}}
    assert column(run(sites, {"grid.policy": "sender"}), "site") == ["a", "b", "a"]


@pytest.mark.parametrize("policy", ["sender", "central", "late"])
@pytest.mark.parametrize("keys", [{}, {"backfill": "conservative"}, {"preset": "slurm"}])
def test_limits_that_restrict_nothing_change_no_start_and_no_bid(run, policy, keys):
    random = Random(7)

    def some_job():
        whose = {
            "user": random.choice("xyz"),
            "vo": random.choice("ab"),
            "gpus": random.randrange(3),
        }
        return job(
            random.randrange(60) * 20, random.randint(50, 900), random.randint(1, 12), **whose
        )

    sites = {
        name: NODES | {"jobs": [some_job() for _ in range(n)]}
        for name, n in (("a", 120), ("b", 30))
    }
    wide = dict.fromkeys(CAP_KEYS.values(), 10**6)
    of_root = {key: most for key, most in wide.items() if "account" not in key}
    limits = {"qos": normal(**wide), "accounts": [{"name": "root"} | of_root]}
    plain, limited = (
        run(sites, {"grid.policy": policy, "scheduler": keys | more})._history.records.collect()
        for more in ({}, limits)
    )
    assert plain.equals(limited)


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ({}, "qos"),
        ({"weights": {"qos": 10, "association": 11}}, "association"),
        ({"weights": {"qos": 10, "association": 11}, "unnormalized": ["qos"]}, "qos"),
        ({"weights": {"qos": 0, "association": 0}}, "own"),
        ({"weights": {"resources": {"gpu": 4.1}}}, "gpus"),
        ({"weights": {"resources": {"gpu": 3.9}}}, "qos"),
        ({"weights": {"resources": {"memory": 2.1}}}, "memory"),
        ({"weights": {"resources": {"gpu": 0.3}}, "unnormalized": ["resources"]}, "gpus"),
    ],
)
def test_priorities_are_normalized_and_weighted(on_nodes, keys, first):
    """The QOS and the account each have a factor of 1. One job asks for a quarter of the GPUs."""
    kinds = {"own": {"priority": 0.01}, "qos": {"qos": "high"}, "association": {"vo": "sub"}}
    kinds |= {"gpus": {"gpus": 4, "nodes": 8}, "memory": {"memory": "32GiB"}}
    jobs = [job(0, 10, 32), *(job(1, 10, 32, user=name, **own) for name, own in kinds.items())]
    accounts = [{"name": "lab", "priority": 3}, {"name": "sub", "parent": "lab"}]
    qos = [{"name": "high", "priority": 500}, {"name": "low", "priority": 5}]
    result = on_nodes(jobs, order="priority", accounts=accounts, qos=qos, **keys)
    assert result.jobs.filter(start=10)["user"].item() == first


def test_a_qos_gives_no_right_to_preempt(starts):
    keys = {"order": "priority", "preempt": "suspend", "qos": [{"name": "high", "priority": 9}]}
    assert starts(1, [job(0, 10), job(1, 1, qos="high")], **keys) == [0, 10]


def test_explain_says_for_how_long_a_limit_held_the_job(cluster_of, tmp_path):
    jobs = [job(0, 30, user="x"), job(0, 50, 3, user="y"), job(10, 5, 2, user="x")]
    result = cluster_of(4, jobs, qos=normal(max_running_per_user=1, max_running=9))
    result.save(tmp_path / "out")
    lines = [line for *_, line in tell(History.read(tmp_path / "out"), "a/3") if "limit" in line]
    limit = "max_running_per_user = 1 of QOS normal"
    assert lines == [f"for 20 s of its wait, it was at the limit {limit}"]


@pytest.mark.parametrize(
    "keys",
    [
        {"queues": [{"name": "all", "max_running_per_user": 1}]},
        {"qos": normal(max_running_gpus_per_account=1)},
        {"qos": normal(max_running_nodes=1)},
        {"accounts": [{"name": "root", "max_running_cpus": 3}]},
    ],
)
def test_the_audit_fails_if_a_job_starts_at_its_limit(on_nodes, keys, tmp_path):
    """The second job is moved to another node, and starts a second too early."""
    on_nodes([job(0, 10, 3, gpus=1), job(0, 10, 2, gpus=1)], **keys).save(tmp_path / "out")
    good = History.read(tmp_path / "out")
    is_late = (pl.col("kind") == r.Started.kind) & (pl.col("job") == 1)
    early = good.records.with_columns(time=pl.col("time") - is_late.cast(pl.Int64) * SECOND)
    is_seat = pl.col("kind").is_in([taken.kind for taken in r.TAKEN]) & (pl.col("job") == 1)
    early = early.with_columns(other=pl.col("other") + is_seat)
    assert audit(good) == []
    assert f"{OVER_LIMIT}: a/2" in map(str, audit(replace(good, stored=[early])))


def test_the_audit_fails_if_one_job_has_too_many_cpus(cluster_of):
    good = cluster_of(4, [job(0, 10, 2)], qos=normal(max_cpus=2))._history
    wider = good.records.with_columns(other=pl.col("other") + (pl.col("kind") == r.Started.kind))
    assert list(map(str, audit(replace(good, stored=[wider])))) == [f"{OVER_LIMIT}: a/1"]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({}, "does not list them: high, low"),
        ({"qos": [{"name": "high"}]}, "does not list them: low"),
        ({"qos": [{"name": n, "priority": 1} for n in ("high", "low")]}, 'need order = "priority"'),
        ({"users": [{"name": "x", "shares": 2}]}, "a weight in weights.fairshare"),
        ({"accounts": [{"name": "a", "use": 2}], "order": "fairshare"}, 'need fairshare = "tree"'),
    ],
)
def test_a_notice_says_what_has_no_effect(cluster_of, keys, words):
    result = cluster_of(1, [job(0, 1, qos="high"), job(0, 1, qos="low")], **keys)
    assert any(words in notice for notice in result.summary["notices"])


SMALL_AND_BIG = [{"name": "s", "count": 4, "cpus": 4}, {"name": "b", "cpus": 12, "weight": 9}]
SOME_THREADS = [{"name": "t", "count": 2, "cpus": 8, "threads": 2}, {"name": "c", "cpus": 8}]
SOCKETS = [{"name": "n", "count": 4, "cpus": 16, "sockets": 2, "memory": "64GB"}]


@pytest.mark.parametrize("backfill", ["none", "easy", "conservative"])
@pytest.mark.parametrize(
    ("types", "partition", "asks", "most", "right"),
    [
        (SMALL_AND_BIG, {}, {"exclusive": "true"}, 16, [0, 0, 0, 0, 10]),
        (SMALL_AND_BIG, {}, {"exclusive": "true"}, 27, [0, 0, 0, 0, 10]),
        (SMALL_AND_BIG, {}, {"exclusive": "true"}, 28, [0, 0, 0, 0, 0]),
        (SOME_THREADS, {}, {}, 8, [0, 0, 10, 10, 20]),
        (SOCKETS, {"whole_sockets": True}, {"memory": 10**9}, 16, [0, 0, 10, 10, 20]),
    ],
)
def test_a_limit_counts_the_cpus_that_a_job_gets_and_not_all_that_it_might_have_got(
    run, backfill, types, partition, asks, most, right
):
    site = {"node_types": types, "partitions": [{"name": "p", **partition}]}
    site["jobs"] = [job(0, 10, 4, **asks)] * 5
    site["scheduler"] = {"qos": normal(max_running_cpus=most), "backfill": backfill}
    assert column(run({"a": site}), "start") == right


# A job in the QOS `free` counts towards the account's limit, but only its QOS's limit binds it.
OVERRIDDEN = {
    "accounts": [{"name": "root", "max_running": 1}],
    "qos": [{"name": "free", "max_running": 9, "open_to_guests": True}],
}


def test_a_job_does_not_preempt_its_way_under_a_limit(run):
    jobs = [job(0, 100, qos="free"), job(10, 5, priority=9)]
    result = run(
        {"a": {"nodes": 4, "jobs": jobs, "scheduler": OVERRIDDEN | {"preempt": "suspend"}}}
    )
    assert column(result, "start") == [0, 100]


def test_a_placeholder_does_not_start_its_job_past_a_limit(run):
    own = [job(0, 1000, 4, qos="free"), job(500, 50, qos="free")]
    sites = {
        "a": {"nodes": 4, "jobs": own, "scheduler": OVERRIDDEN},
        "b": {"nodes": 0, "jobs": [job(100, 10)]},
    }
    result = run(sites, {"grid.policy": "late"})
    assert column(result, "start", "b") == [1050]
