"""A user's protocol hears of joins and leaves, sees a job's terms, and queues placeholders."""

from dataclasses import dataclass

import pytest

import peergrid
from peergrid.testing import ScriptedGrid, chaos
from tests.helpers import job


class Listening(peergrid.Protocol):
    def note(self, news):
        self.site.save([*(self.site.saved or []), f"{self.site.now:g} {news}"])

    def joined(self, site):
        self.note(f"+{site}")

    def left(self, site):
        self.note(f"-{site}")

    def ended(self, job, outcome):
        self.note(f"{job.bag!r} {job.parents} {job.deadline}")


def heard(scenario):
    simulation = peergrid.Simulation(peergrid.load(scenario, set={"grid.policy": Listening}))
    simulation.finish()
    return {name: simulation[name].site.saved for name in simulation.sites}


def test_it_hears_of_each_join_and_leave_once_even_if_it_was_down(scenario):
    sites = {name: {"nodes": 1} for name in "abcd"}
    sites["a"]["jobs"] = [(0, 100, 1)]
    faults = [
        {"kind": "join", "site": "c", "at": 10},
        {"kind": "leave", "site": "d", "at": 20, "duration": 30},
        {"kind": "kill", "site": "b", "at": 5, "duration": 25},
    ]
    news = heard(scenario(sites, {"fault": faults}))
    assert news["a"] == ["10 +c", "20 -d", "50 +d", "100 '' () None"]
    assert news["b"] == ["30 +c", "30 -d", "50 +d"]
    assert news["d"] == ["10 +c"]


def test_it_sees_a_jobs_bag_parents_and_deadline(scenario):
    jobs = [job(0, 10, id="x", bag="scan"), job(0, 10, id="y", after="x", deadline=900)]
    [first, second] = heard(scenario({"a": {"nodes": 1, "jobs": jobs}}))["a"]
    assert first.endswith(" 'scan' () None")
    assert second.endswith(" '' (0,) 900.0")


def test_data_and_handlers_may_have_the_names_of_hooks():
    @dataclass
    class Joined:
        pass

    class Ring(peergrid.Protocol):
        always = True

        def __init__(self):
            self.left = self.site.sites[0]

        @peergrid.on(Joined)
        def joined(self, sender, message):
            self.left = sender

    with ScriptedGrid(Ring, {"a": 1, "b": 1, "c": 1}) as grid:
        grid.fault("leave", site="c", duration=5)
        grid.advance(10)
        grid.inject("b", "a", Joined())
        grid.advance(10)
        assert grid["a"].left == "b"


class Binding(peergrid.Protocol):
    def choose(self, job, bids):
        best = sorted(bids, key=lambda bid: bid.response)[:3]
        if best[0].wait == 0:
            return best[0]
        self.site.reserve(job, best)
        return None


def behind_a_false_estimate(protocol):
    """Site b seems to be free first, but c is."""
    grid = ScriptedGrid(protocol, {"a": 0, "b": 1, "c": 1})
    grid.submit("b", 5000)
    grid.submit("c", 100, estimate=9000)
    return grid, grid.submit("a", 10, at=5)


def test_late_binding_as_a_users_protocol_starts_a_job_as_late_does():
    starts = []
    for protocol in (Binding, "late", "sender"):
        grid, last = behind_a_false_estimate(protocol)
        grid.finish()
        starts += [(event.site, event.time) for event in grid.events("started", job=last)]
        assert [e.to for e in grid.events("withdrawal")] == ([] if protocol == "sender" else ["b"])
    assert starts[0] == starts[1]
    assert [site for site, _ in starts] == ["c", "c", "b"]


def test_a_lost_claim_is_made_again_and_a_cancel_withdraws_placeholders():
    grid, last = behind_a_false_estimate(Binding)
    grid.lose("claim")
    grid.finish()
    assert [event.site for event in grid.events("started", job=last)] == ["c"]
    grid, last = behind_a_false_estimate(Binding)
    grid.cancel(last, at=50)
    grid.finish()
    assert [event.to for event in grid.events("withdrawal")] == ["b", "c"]


def test_a_protocol_may_pass_over_a_claim():
    class Choosy(Binding):
        def placeholder_ready(self, job, site):
            if site == "b":
                self.site.award(job, site)

    grid, last = behind_a_false_estimate(Choosy)
    grid.finish()
    assert [event.site for event in grid.events("started", job=last)] == ["b"]


def test_late_binding_passes_chaos():
    chaos(Binding, runs=2)


@pytest.mark.parametrize(
    ("misuse", "problem"),
    [
        (lambda site, job: site.reserve(job, "b"), "for several sites: pass a list"),
        (lambda site, job: site.reserve(job, ["z"]), "named 'z', which is no site"),
        (lambda site, job: [site.keep(job), site.reserve(job, ["b"])], "is placed already"),
        (lambda site, job: setattr(site, "role", 1), "took the role 1"),
    ],
)
def test_misuse_is_refused(misuse, problem):
    class Wrong(peergrid.Protocol):
        def place(self, job):
            misuse(self.site, job)

    with pytest.raises(peergrid.RunError, match=problem):
        ScriptedGrid(Wrong, {"a": 1, "b": 1}).submit("a", 10)
