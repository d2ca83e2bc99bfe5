import pytest

import peergrid
from peergrid.policies.model.shares.division import parse_shares
from tests.helpers import SHARING, column, held, job, most_held

pytestmark = pytest.mark.slow


def many(count, vo, submit=0, runtime=100, cpus=1, **columns):
    return [job(submit, runtime, cpus, vo=vo, **columns)] * count


def test_mauis_syntax():
    shares = parse_shares("atlas=15.5, cms = 10+; ops=5%-")
    assert [(n, s.percent, s.kind) for n, s in shares.items()] == [
        ("atlas", 15.5, ""),
        ("cms", 10, "+"),
        ("ops", 5, "-"),
    ]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"shares": "a:30"}, "is not a share"),
        ({"shares": "a=130"}, "at most 100"),
        ({"shares": "a=1, a=2"}, "two shares"),
        ({"shares": "a/x=50"}, "which has none"),
        ({"disk_shares": "a=50"}, "give the site a disk"),
        ({"sla": "fixd"}, "did you mean 'fixed'"),
        ({"lend": {"nobody": 0.1}}, "unknown site"),
        ({"share_periods": [{"duration": 9, "shares": "z=1"}]}, "add z=0"),
        ({"share_periods": [{"duration": 9}, {"at": 5, "duration": 9}]}, "overlap"),
    ],
)
def test_bad_terms_name_their_cause(site_of, keys, message):
    with pytest.raises(peergrid.InputError, match=message):
        site_of(many(1, "a"), **keys)


def test_fixed_caps_a_vo_even_alone(site_of):
    result = site_of(many(100, "a"), sla="fixed")
    assert column(result, "start") == [0] * 30 + [100] * 30 + [200] * 30 + [300] * 10


@pytest.mark.parametrize("policy", SHARING)
def test_fixed_counts_the_jobs_that_partners_send(run, policy):
    site = {"nodes": 100, "shares": "a=30, b=70", "sla": "fixed", "jobs": many(5, "a", cpus=4)}
    partner = {"nodes": 0, "jobs": many(20, "a", cpus=5, runtime=1000)}
    result = run({"site": site, "p": partner, "q": partner}, {"grid.policy": policy})
    assert result.summary["states"] == {"completed": 45}
    assert most_held(result, vo="a") == 30


def test_bids_show_the_wait_for_a_share(run):
    capped = {"nodes": 100, "speed": 2, "shares": "a=10", "sla": "fixed"}
    jobs = [job(10 * n, 1000, 10, vo="a") for n in range(3)]
    result = run({"home": {"nodes": 0, "jobs": jobs}, "site": capped, "slow": {"nodes": 100}})
    # At the fast site, the second ends after 990 s and the third after 1,480; the slow takes 1,000.
    assert column(result, "site") == ["site", "site", "slow"]


def test_extensible_takes_all_alone_and_gives_it_back(site_of):
    result = site_of(many(400, "a") + many(210, "b", submit=50), sla="extensible")
    times = (0, 99, 100, 200, 300, 400)
    assert [held(result, time, vo="a") for time in times] == [100, 100, 30, 30, 30, 100]
    assert [held(result, time, vo="b") for time in times] == [0, 0, 70, 70, 70, 0]


def test_a_floor_is_no_cap_and_a_ceiling_always_is(site_of):
    assert most_held(site_of(many(100, "a"), sla="fixed", shares="a=30+")) == 100
    assert most_held(site_of(many(100, "a"), sla="extensible", shares="a=30-")) == 30


def test_without_an_sla_shares_only_move_priority(site_of):
    result = site_of(many(3, "a", cpus=100) + many(1, "b", submit=1, cpus=100))
    assert column(result, "start") == [0, 200, 300, 100]


def test_unlisted_vos_share_the_rest(site_of):
    result = site_of(many(50, "x") + many(50, "y"), sla="fixed", shares="a=30, b=50")
    assert most_held(result) == 20


def test_groups_divide_their_vos_share_to_any_depth(site_of):
    jobs = many(50, "b", group="g/deep") + many(50, "b", group="h")
    result = site_of(jobs, {"vo.b.shares": "g=50, h=20, g/deep=40"}, sla="fixed")
    starts = column(result, "start")
    assert (starts[:50].count(0), starts[50:].count(0)) == (14, 14)


@pytest.mark.parametrize("sla", ["fixed", "extensible"])
def test_over_subscribed_shares_are_scaled_while_both_want_theirs(site_of, sla):
    result = site_of(many(600, "a") + many(600, "b"), sla=sla, shares="a=40, b=80")
    assert (held(result, 150, vo="a"), held(result, 150, vo="b")) in [(33, 67), (34, 66)]
    assert result.summary["states"] == {"completed": 1200}


def test_a_job_wider_than_its_share_does_not_starve(site_of):
    stream = [job(5 * n, 100, 10, vo="b") for n in range(400)]
    result = site_of([*stream, job(12, 100, 100, vo="a")], sla="extensible")
    assert result.jobs.filter(vo="a")["start"].item() < 400


def test_commitment_allows_a_burst_within_the_epochs_share(site_of):
    result = site_of(many(9, "a", cpus=30, runtime=250), sla="commitment", epoch=1000)
    # Twice 30 nodes at a time, until 30% of the epoch's 100,000 node-seconds is gone.
    assert column(result, "start") == [0, 0, 250, 250, 1000, 1000, 1250, 1250, 2000]


def test_an_epoch_must_pay_for_a_job_as_it_is_planned(site_of):
    # With a reservation to keep, a gang job is planned for twice its time: 2 x 200 x 100 > 30,000.
    gang = {"sharing": "gang", "reservations": [{"at": 5000, "duration": 10}]}
    jobs = [job(0, runtime, 100, vo="a") for runtime in (200, 150)]
    result = site_of(jobs, sla="commitment", epoch=1000, burst=4, scheduler=gang)
    assert column(result, "state") == ["rejected", "completed"]
    assert "no share could ever admit it" in column(result, "reason")[0]


def test_shares_for_a_period(site_of):
    night = {"at": 1000, "duration": 100, "shares": "a=80"}
    result = site_of(many(2, "a", cpus=80) + many(1, "a"), sla="fixed", share_periods=[night])
    assert column(result, "start") == [1000, None, 0]
    assert "no period that is left" in column(result, "reason")[1]


def test_a_job_that_no_share_admits_is_rejected_with_the_reason(site_of):
    result = site_of(many(1, "a", cpus=31), sla="fixed")
    assert column(result, "reason") == [
        "no share could ever admit it: at site, a may have 30 nodes"
    ]


@pytest.mark.parametrize("policy", SHARING)
def test_lend_caps_other_homes_and_not_the_sites_own(run, policy):
    site = {"nodes": 100, "lend": "20%", "jobs": [(0, 5000, 80)]}
    partner = {"nodes": 0, "jobs": [(0, 1000, 5)] * 10}
    result = run({"site": site, "p": partner, "q": partner}, {"grid.policy": policy})
    assert result.summary["states"] == {"completed": 21}
    borrowed = (held(result, t) - held(result, t, home="site") for t in column(result, "start"))
    assert max(borrowed) == 20


def test_lend_by_home(run):
    partner = {"nodes": 0, "jobs": [(0, 1000, 5)] * 10}
    result = run({"site": {"nodes": 100, "lend": {"p": "10%"}}, "p": partner, "q": partner})
    assert (most_held(result, home="p"), most_held(result, home="q")) == (10, 50)


def test_disk_quotas_are_taken_whole_so_every_job_gets_its_turn(run):
    site = {"nodes": 100, "disk": "1GB", "disk_shares": "a=10"}
    jobs = many(6, "a", input="30MB", output="20MB") + many(1, "a", input="101MB", output=0)
    result = run({"site": site, "home": {"nodes": 0, "jobs": jobs}})
    assert most_held(result) == 2
    assert result.summary["states"] == {"completed": 6, "rejected": 1}
    assert column(result, "reason")[-1].endswith("a may have 100000000 bytes of disk")


def test_a_bandwidth_share_slows_its_transfers(run):
    def start(shares):
        home = {"nodes": 0, "jobs": many(1, "a", input="500MB", output=0)}
        return column(run({"site": {"nodes": 1, "bandwidth_shares": shares}, "h": home}), "start")

    assert start("a=100") == [pytest.approx(100, abs=1)]
    assert start("a=25") == [pytest.approx(400, abs=1)]


def test_the_verifier_sets_delivered_beside_promised(site_of, tmp_path):
    result = site_of(many(60, "a") + many(35, "b"), sla="fixed")
    shares = {s["account"]: (s["promised"], s["delivered"]) for s in result.summary["shares"]}
    assert shares == {"a": (0.3, 0.3), "b": (0.7, 0.175), "*": (0, 0)}
    over_time = result.shares.filter(account="b")["start", "delivered"].rows()
    assert over_time == [(10 * n, 0.35 * (n < 10)) for n in range(20)]
    result.save(tmp_path / "out")
    assert "site,cpu,b,0,10,0.7,0.35" in (tmp_path / "out" / "shares.csv").read_text()


@pytest.mark.parametrize("keys", [{"sla": "fixed"}, {"lend": 0.3}])
def test_the_audit_catches_a_site_that_ignores_its_caps(run, monkeypatch, keys):
    monkeypatch.setattr("peergrid.policies.model.shares.agreement.Agreement.claims", lambda *_: ())
    site = {"nodes": 100, "shares": "a=30", **keys}
    with pytest.raises(peergrid.RunError, match="past its hard cap: home/"):
        run({"site": site, "home": {"nodes": 0, "jobs": many(2, "a", cpus=20)}})


def test_vos_are_mapped_from_groups_or_drawn(scenario, tmp_path):
    (log := tmp_path / "log.csv").write_text("submit,runtime,cpus,group\n0,1,1,7\n0,1,1,8\n0,1,1,9")
    mapped = {"file": log, "vos": {"a": [7, 9]}}
    drawn = {"model": "bag", "jobs": 1000, "runtime": 1, "vos": {"a": 3, "b": 1}}
    sites = {"m": {"nodes": 9, "workload": mapped}, "d": {"nodes": 1000, "workload": drawn}}
    result = peergrid.run(scenario(sites), engine="inline")
    assert column(result, "vo", "m") == ["a", None, "a"]
    assert column(result, "vo", "d").count("a") == pytest.approx(750, abs=45)
