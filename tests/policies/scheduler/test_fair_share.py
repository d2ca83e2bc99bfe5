"""Slurm's fair share and billing. The worked examples are those of its manuals."""

from fractions import Fraction
from itertools import groupby
from math import inf, log
from random import Random

import pytest
from msgspec import msgpack

from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import HOUR, SECOND
from peergrid.policies.scheduler.billing import Billing
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.use import PastUse
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.setup.setup import set_up
from tests.helpers import column, job

BY_USE = {"order": "priority", "weights": {"fairshare": 1}, "fairshare": "tree"}
GIB = 2**30


@pytest.fixture
def site(scenario):
    def spec(keys, **table):
        table = (table or {"nodes": 4}) | {"jobs": [(0, 1, 1)], "scheduler": BY_USE | keys}
        return set_up(scenario({"a": table})).grid.sites[0]

    return spec


def job_of(user, account="", request=None, qos=""):
    terms = Terms(user, account=account, qos=qos)
    return Job(0, 0, 0, request or Request(1), HOUR, terms=terms)


def factors(spec, members, past=None, now=0):
    """Slurm's fair-share factor of each (user, account), while they all have a job waiting."""
    scheduler = LocalScheduler(spec.machine, spec.rules)
    if past:
        scheduler.use.restore(past, {})
    users = scheduler.use.users
    numbers = [users.number(scheduler.offer(job_of(*one), now)) for one in members]
    standings, whole = users.standings(dict.fromkeys(numbers, ()), now)
    return [1 - standings[number] / whole for number in numbers]


def tree(*rows):
    """An account is (name, parent, shares), and a user is (name, account, shares, use)."""
    accounts = [
        dict(zip(("name", "parent", "shares"), r, strict=True)) for r in rows if len(r) == 3
    ]
    names = "name", "account", "shares", "use"
    users = [dict(zip(names, row, strict=True)) for row in rows if len(row) == 4]
    return {"accounts": accounts, "users": users}, [row[:2] for row in rows if len(row) == 4]


def test_the_classic_factors_of_the_manual(site):
    keys, members = tree(
        *[("A", "root", 40), ("B", "A", 30), ("C", "A", 10)],
        *[("D", "root", 60), ("E", "D", 25), ("F", "D", 35)],
        *[("1", "B", 1, 20), ("2", "C", 1, 25), ("3", "C", 1, 0)],
        *[("4", "E", 1, 25), ("5", "F", 1, 0)],
    )
    keys["accounts"].append({"name": "root", "use": 100})
    right = [0.408479, 0.022097, 0.125, 0.5, 0.749154]
    assert factors(site(keys | {"fairshare": "classic"}), members) == pytest.approx(right, abs=1e-6)
    damped = factors(site(keys | {"fairshare": "classic", "dampening": 2}), members)
    assert damped == pytest.approx([factor**0.5 for factor in right], abs=1e-5)


def test_under_the_classic_factor_parent_gives_users_that_of_their_account(site):
    keys, members = tree(
        *[("a", "root", 1), ("b", "root", 1), ("x", "a", "parent", 75), ("y", "a", "parent", 0)],
        *[("z", "b", 1, 25), ("none", "b", 0, 0)],
    )
    found = factors(site(keys | {"fairshare": "classic"}), members)
    assert found == pytest.approx([2**-1.5, 2**-1.5, 2**-0.5, 0])


def test_the_depth_oblivious_factor(site):
    """The account has had 1.5 times its share. One user has had half of theirs within it."""
    keys, members = tree(
        *[("a", "root", 1), ("b", "root", 1)],
        *[("x", "a", 1, 15), ("y", "a", 1, 45), ("z", "b", 1, 20)],
    )
    k = 1 / (1 + (5 * log(1.5)) ** 2)
    right = [2 ** -(1.5 * 0.5**k), 2 ** -(1.5 * 1.5), 2**-0.5]
    assert factors(site(keys | {"fairshare": "depth-oblivious"}), members) == pytest.approx(right)


@pytest.mark.parametrize(
    ("rows", "ranks"),
    [
        # All the users of the better account come first, whatever they have used.
        (
            [
                ("a", "root", 3),
                ("b", "root", 1),
                ("x", "a", 1, 50),
                ("y", "a", 1, 9),
                ("z", "b", 1, 30),
                ("w", "b", 1, 0),
            ],
            [3, 4, 1, 2],
        ),
        # Users who tie have one rank, and the next rank is skipped.
        ([("a", "root", 1), ("x", "a", 1, 8), ("y", "a", 2, 16), ("z", "a", 1, 9)], [3, 3, 1]),
        # A user who ties with an account has the rank of its best user.
        ([("a", "root", 1), ("x", "a", 1, 2), ("y", "a", 1, 6), ("z", "root", 1, 8)], [3, 1, 3]),
        # The users of accounts that tie are ranked together.
        (
            [
                ("a", "root", 1),
                ("b", "root", 1),
                ("x", "a", 1, 1),
                ("y", "a", 1, 7),
                ("z", "b", 1, 3),
                ("w", "b", 1, 5),
            ],
            [4, 1, 3, 2],
        ),
        # A user with `parent` is first in the account, and one with no shares is last.
        (
            [("a", "root", 1), ("x", "a", "parent", 99), ("y", "a", 1, 1), ("z", "a", 0, 0)],
            [3, 2, 1],
        ),
        # The users of an account with `parent` compete with that account's siblings.
        (
            [
                ("a", "root", "parent"),
                ("b", "root", 1),
                ("x", "a", 1, 1),
                ("y", "a", 1, 9),
                ("z", "b", 1, 5),
            ],
            [3, 1, 2],
        ),
    ],
)
def test_fair_tree_ranks_as_its_manual_says(site, rows, ranks):
    keys, members = tree(*rows)
    assert factors(site(keys), members) == pytest.approx([rank / len(ranks) for rank in ranks])


def plain_fair_tree(rows):
    """The users in order, as a list of the groups that tie."""

    def children(name):
        return [row for row in rows if row[1] == name]

    def use(row):
        return row[3] if len(row) == 4 else sum(map(use, children(row[0])))

    def level(row):
        shares, used = (sum(map(of, children(row[1]))) for of in (lambda r: r[2], use))
        return row[2] and (Fraction(row[2] * used, shares * use(row)) if use(row) else inf)

    def visit(siblings):
        groups = []
        for _, tied in groupby(sorted(siblings, key=level, reverse=True), level):
            tied = list(tied)
            beneath = [child for row in tied if len(row) == 3 for child in children(row[0])]
            best, *others = visit(beneath) or [[]]
            groups += [[row[0] for row in tied if len(row) == 4] + best, *others]
        return [group for group in groups if group]

    return visit(children("root"))


@pytest.mark.parametrize("seed", range(25))
def test_fair_tree_equals_a_plain_one_for_any_users_who_wait(site, seed):
    """Use is 0 or else all but unique, so that no tie hangs on rounding."""
    random, rows, accounts = Random(seed), [], ["root"]
    for number in range(random.randint(1, 12)):
        rows.append((f"a{number}", random.choice(accounts), random.choice([0, 1, 1, 5])))
        accounts.append(f"a{number}")
    for number in range(random.choice([5, 30, 200])):
        use = random.choice([0, random.randrange(10**9)])
        rows.append((f"u{number}", random.choice(accounts), random.choice([0, 1, 1, 3]), use))
    keys, members = tree(*rows)
    right, left = {}, len(members)
    for group in plain_fair_tree(rows):
        right |= dict.fromkeys(group, left / len(members))
        left -= len(group)
    asked = random.sample(members, random.choice([2, len(members)]))
    assert factors(site(keys), asked) == pytest.approx([right[user] for user, _ in asked])


@pytest.mark.parametrize("mode", ["tree", "classic"])
def test_use_counts_for_each_pair_of_user_and_account(starts, mode):
    """The first user's long job counts against their first account alone."""
    jobs = [job(0, 100, user="u", vo="heavy"), job(1, 10, user="v", vo="light")]
    jobs += [job(2, 10, user="w", vo="other"), job(111, 1, user="z", vo="heavy")]
    jobs += [job(112, 1, user="v", vo="light"), job(113, 1, user="u", vo="fresh")]
    assert starts(1, jobs, **BY_USE | {"fairshare": mode})[3:] == [122, 121, 120]


@pytest.mark.parametrize("order", ["priority", "fairshare"])
def test_accounts_get_the_machine_by_their_shares(cluster_of, order):
    accounts = [{"name": "big", "shares": 3}, {"name": "small"}]
    jobs = [job(0, 10, user=name, vo=name) for name in ("small", "big") for _ in range(40)]
    result = cluster_of(1, jobs, **BY_USE | {"order": order, "accounts": accounts})
    assert sum(start < 400 for start in column(result, "start")[40:]) == 30


@pytest.mark.parametrize("mode", ["tree", "classic", "decay"])
@pytest.mark.parametrize(("use", "first"), [(110, "y"), (90, "x")])
def test_use_at_the_start_is_in_cpu_seconds(run, mode, use, first):
    jobs = [job(0, 25, 4, user="y"), job(1, 1, 4, user="x"), job(1, 1, 4, user="y")]
    keys = BY_USE | {"fairshare": mode, "users": [{"name": "x", "use": use}]}
    result = run({"a": {"nodes": 1, "cpus_per_node": 4, "jobs": jobs, "scheduler": keys}})
    assert result.jobs.filter(start=25)["user"].item() == first


def test_a_job_with_no_account_has_its_users_first(starts):
    keys, _ = tree(("a", "root", 1), ("b", "root", 1), ("x", "a", 1, 0), ("old", "a", 1, 999))
    keys["users"] += [{"name": "x", "account": "b"}, {"name": "y", "account": "b", "use": 50}]
    jobs = [job(0, 5, user="z"), job(1, 1, user="x"), job(2, 1, user="y")]
    assert starts(1, jobs, **BY_USE | keys) == [0, 6, 5]


def test_a_group_is_an_account_only_where_it_is_listed(site):
    keys = {"accounts": [{"name": "atlas"}, {"name": "higgs", "parent": "atlas"}, {"name": "cms"}]}
    accounting, paths = site(keys).rules.accounting, ["atlas/higgs", "atlas/cms", "cms/higgs"]
    assert [accounting.member(0, "u", path).account for path in paths] == ["higgs", "atlas", "cms"]


@pytest.mark.parametrize("mode", ["tree", "classic"])
def test_use_by_account_survives_a_restart_and_is_not_counted_twice(run, mode):
    jobs = [job(0, 100, user="u", vo="a"), job(100, 10, user="u", vo="b"), job(300, 9, user="w")]
    jobs += [job(301, 1, user="u", vo="a"), job(302, 1, user="v", vo="c")]
    jobs += [job(303, 1, user="u", vo="b")]
    keys = {"accounts": [{"name": "c"}], "users": [{"name": "v", "account": "c", "use": 60}]}
    sites = {"a": {"nodes": 1, "jobs": jobs, "scheduler": BY_USE | keys | {"fairshare": mode}}}
    kill = {"kind": "kill", "site": "a", "at": 200, "duration": 10}
    assert column(run(sites, {"fault": [kill]}), "start")[3:] == [311, 310, 309]


def test_use_in_an_older_journal_goes_to_the_account_of_the_users_next_job(site):
    old = {"since": SECOND, "users": {(0, "u"): 3.0}, "accounts": {}, "spent": {}}
    spec = site({})
    scheduler = LocalScheduler(spec.machine, spec.rules)
    scheduler.use.restore(msgpack.decode(msgpack.encode(old), type=PastUse), {})
    assert scheduler.use.past.users == {(0, "u"): 3.0}
    scheduler.admit(job_of("u", "lab"), SECOND)
    scheduler.start_jobs(SECOND)
    past = msgpack.decode(msgpack.encode(scheduler.use.past), type=PastUse)
    assert (past.users, past.associations) == ({}, {(0, "u", "lab"): 3.0})


def test_asking_about_a_stranger_changes_no_rank(site):
    keys, members = tree(("a", "root", 1), ("x", "a", 1, 1), ("y", "a", 1, 2))
    spec = site(keys)
    scheduler = LocalScheduler(spec.machine, spec.rules)
    users = scheduler.use.users
    x, y, new = (users.number(scheduler.offer(job_of(*m), 0)) for m in [*members, ("n", "b")])
    for waiting, right in (([x, y, new], (2, 3)), ([x, y], (1, 2))):
        standings, whole = users.standings(dict.fromkeys(waiting, ()), 0)
        assert (standings[y], whole) == right


NODE = {"node_types": [{"name": "n", "cpus": 16, "memory": "64GiB", "gpus": 2, "gpu_type": "t4"}]}
NODE |= {"partitions": [{"name": "p", "default": True}, {"name": "q"}]}


def bill(spec, request, qos=""):
    job = job_of("u", request=request, qos=qos)
    return Billing(spec.rules, spec.machine).rate(job, spec.machine.width(job), ())


@pytest.mark.parametrize(("rule", "bills"), [("sum", [16, 16.25, 31]), ("max", [15, 16, 16])])
def test_the_bills_of_the_manual(site, rule, bills):
    keys = {"billing": {"cpu": 1, "memory": 0.25}, "billing_rule": rule, "allocate": "cpus"}
    requests = [Request(1, 60 * GIB), Request(16, GIB), Request(16, 60 * GIB)]
    assert [bill(site(keys, **NODE), request) for request in requests] == bills


@pytest.mark.parametrize(
    ("keys", "right"),
    [
        ({}, 2 + 8),
        ({"gpu_weight": 3}, 2 + 3),
        ({"billing": {"gpu": 5}}, 5),
        ({"billing": {"cpu": 1, "gpu": 5, "gpu:T4": 2, "gpu:a100": 50, "node": 10}}, 19),
        ({"billing": {"cpu": 1, "memory": 1, "gpu": 5}, "billing_rule": "max-plus-gpus"}, 9),
        ({"partition_billing": {"p": {"cpu": 4}}}, 8),
        ({"partition_billing": {"q": {"cpu": 4}}, "gpu_weight": 0}, 2),
        ({"gpu_weight": 1, "qos": [{"name": "normal", "usage_factor": 0.5}]}, 1.5),
    ],
)
def test_a_jobs_bill(site, keys, right):
    spec = site(keys | {"allocate": "cpus"}, **NODE)
    assert bill(spec, Request(2, 4 * GIB, gpus=1)) == right


@pytest.mark.parametrize(("keys", "first"), [({}, "y"), ({"gpu_weight": 0}, "x")])
def test_a_job_is_billed_for_the_type_of_gpu_that_it_got(run, write, keys, first):
    conf = write(
        "NodeName=a CPUs=4 Gres=gpu:a100:1 Feature=a\nNodeName=t CPUs=4 Gres=gpu:t4:1 Feature=t\n"
        "PriorityWeightFairshare=1000\nSelectTypeParameters=CR_CPU\n"
        "PartitionName=p Nodes=ALL TRESBillingWeights=CPU=1,GRES/gpu:a100=10,GRES/gpu:t4=2",
        "slurm.conf",
    )
    jobs = [job(0, 9, 1, gpus=1, features="a", user="x"), job(0, 9, 2, gpus=1, user="y")]
    jobs += [job(1, 1, 8, user="x"), job(1, 1, 8, user="y")]
    result = run({"a": {"hardware": conf, "jobs": jobs, "scheduler": keys}})
    assert result.jobs.filter(start=9)["user"].item() == first


def test_a_qos_with_no_usage_factor_is_free(starts):
    jobs = [job(0, 9, 3, user="x", qos="free"), job(0, 9, 1, user="y")]
    jobs += [job(1, 1, 4, user="y"), job(1, 1, 4, user="x")]
    assert starts(4, jobs, **BY_USE)[2:] == [9, 10]
    assert starts(4, jobs, **BY_USE, qos=[{"name": "free", "usage_factor": 0}])[2:] == [10, 9]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (
            {"accounts": [{"name": "a", "parent": "rot"}]},
            "a.parent: unknown account 'rot': did you",
        ),
        ({"accounts": [{"name": "a", "parent": "a"}]}, "the parent of the last: a, a"),
        (
            {"accounts": [{"name": "a", "parent": "b"}, {"name": "b", "parent": "a"}]},
            "each is the parent of the last",
        ),
        ({"accounts": [{"name": "a"}] * 2}, "'a' is listed 2 times"),
        ({"accounts": [{"name": "a/b"}]}, "the account's own name"),
        ({"accounts": [{"name": "root", "parent": "a"}]}, "it has no parent"),
        ({"accounts": [{"name": "a", "shares": -1}]}, 'or "parent"'),
        (
            {"accounts": [{"name": n, "parent": n - 1 or "root"} for n in range(1, 200)]},
            "over the limit of 100 levels",
        ),
        ({"users": [{"name": "u", "account": "root"}] * 2}, "'u' in account 'root' is listed 2"),
        ({"users": [{"name": "u", "account": "lab"}]}, "users.u.account: unknown account 'lab'"),
        ({"users": [{"name": "u", "default_qos": "x"}]}, "unknown QOS 'x'"),
        ({"qos": [{"name": "q"}] * 2}, "'q' is listed 2 times"),
        ({"qos": [{"name": "q", "max_runing": 1}]}, "did you mean 'max_running'"),
        ({"default_qos": "q"}, "default_qos: unknown QOS 'q'"),
        ({"qos": [{"name": "q"}], "partition_qos": {"p": "q"}}, "unknown partition 'p'"),
        ({"billing": {"mem": 1}}, "did you mean 'memory'"),
        ({"billing": {"cpu": -1}}, "billing.cpu"),
    ],
)
def test_bad_keys_are_refused_with_their_cause(site, keys, message):
    with pytest.raises(InputError) as error:
        site(keys)
    assert message in str(error.value)
