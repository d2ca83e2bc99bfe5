"""Faults as papers state them: a share of the sites, and sites that fail together."""

import pytest

from peergrid import InputError
from peergrid.scenarios.setup.setup import set_up

TEN = {"a": {"nodes": 4, "count": 10, "jobs": [(0, 1, 1), (5000, 1, 1)]}}


@pytest.fixture
def faults(scenario):
    return lambda changes, sites=TEN: set_up(scenario(sites, changes)).plan.faults


def struck(faults):
    return {peer for fault in faults for peer in fault.peers}


@pytest.mark.parametrize("kind", ["kill", "partition", "drain"])
def test_the_sites_of_a_larger_share_include_those_of_a_smaller(faults, kind):
    shares = [0, 0.04, 0.05, 0.25, "30%", 0.35, 1]
    sets = [struck(faults({f"fault.{kind}.share": share})) for share in shares]
    assert [len(sites) for sites in sets] == [0, 0, 1, 3, 3, 4, 10]
    assert sets == sorted(sets) and sets[2] < sets[3] < sets[5]


def test_a_share_depends_on_the_seed_and_not_on_the_policy(faults):
    half = {"fault": [{"share": 0.5, "mtbf": 900, "mttr": 100}]}
    assert faults(half) == faults(half | {"grid.policy": "pool"})
    assert struck(faults(half)) != struck(faults(half | {"seed": 2}))


def test_a_share_is_drawn_among_the_named_sites(faults):
    hit = struck(faults({"fault": [{"share": 0.5, "sites": ["a-1", "a-2", "a-3", "a-4"]}]}))
    assert len(hit) == 2 and hit < {0, 1, 2, 3}


def test_a_share_of_no_sites_loses_no_message(faults):
    assert faults({"fault": [{"kind": "loss", "rate": 1, "share": 0}]}) == []


def test_sites_that_fail_together_have_the_same_times_at_any_share(faults):
    def spans(share):
        drawn = faults({"fault": [{"share": share, "mtbf": 900, "mttr": 100, "together": True}]})
        return [[(f.start, f.end) for f in drawn if f.peers == (peer,)] for peer in struck(drawn)]

    (alone,) = spans(0.1)
    assert len(alone) > 1 and spans(0.3) == [alone] * 3


@pytest.mark.parametrize("key", ["fault.share", "fault.1.share", "fault.kill.share"])
def test_a_fault_without_a_name_can_be_set(faults, key):
    assert [f.start for f in faults({"fault": [{"at": 7}], key: 0.2})] == [7 * 10**6] * 2


def test_a_setting_that_fits_two_faults_or_none_says_what_to_write(faults):
    two = {"fault": [{"site": "a"}, {"site": "a", "name": "late"}]}
    with pytest.raises(InputError, match=r"which fault: fault\.1\.share, fault\.late\.share"):
        faults(two | {"fault.share": 0.2})
    with pytest.raises(InputError, match=r"fault\.kill\.share=30%"):
        faults({"fault.outage.share": 0.2})
