"""A seeded share of the chaos runs, and proof that they catch a broken protocol."""

import math
from collections import Counter
from contextlib import suppress

import pytest

import peergrid
from peergrid.peers import handoff
from peergrid.peers.faults import USUAL, Cuts
from peergrid.peers.journal.copies import Fenced, NoQuorum
from peergrid.peers.simulation import node_loss
from peergrid.peers.simulation.faulty_runtime import FaultyRuntime
from peergrid.peers.simulation.journal_copies import CopiedJournal, SimulatedKeepers
from peergrid.peers.site import home, leases
from peergrid.policies.model.timebase import HOUR
from peergrid.policies.scheduler.local import LocalScheduler
from peergrid.policies.scheduler.scheduler import Revisit
from peergrid.scenarios.experiments.chaos.shrink import Case, shrink
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario, judge
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.setup import set_up

pytestmark = pytest.mark.slow

SEEDS = range(1, 61)


def test_chaos_keeps_the_promise_and_fires_every_kind_of_fault():
    verdicts = {seed: judge(chaos_scenario(seed)) for seed in SEEDS}
    assert {seed: v.problems for seed, v in verdicts.items() if v.problems} == {}
    fired = sum((verdict.fired for verdict in verdicts.values()), Counter())
    assert len(fired) == 25
    assert min(fired.values()) > 5


def test_chaos_on_a_given_scenario_keeps_its_sites():
    scenario = chaos_scenario(5, peergrid.load("demo"))
    assert [site.name for site in scenario.site][:2] == ["physics", "biology"]
    assert scenario.fault
    assert judge(scenario).problems == []


def without_fencing(patch):
    """Home takes any attempt's word for the current one's."""

    def current(self, runner, job, attempt):
        awards = self.owned[job].awards if job in self.owned else {}
        return awards.get(attempt) or next(iter(awards.values()), None)

    patch.setattr(home.Home, "_current", current)


def sending_before_saving(patch):
    def crash(self, now):
        for to, message in self.out.messages:
            self.transport.send(now, self.id, self.number, to, message)
        self.outages += 1
        self.kill(now, self._armed.pop(0).keep_jobs)

    patch.setattr(FaultyRuntime, "crash_between_save_and_send", crash)


def with_endless_grants(patch):
    extended = leases.Leases.extended

    def for_ever(self, *arguments):
        for attempt in extended(self, *arguments):
            attempt.deadline += 10**12
            yield attempt

    patch.setattr(leases.Leases, "extended", for_ever)


def with_an_impatient_home(patch):
    patch.setattr(handoff, "DRIFT_MARGIN", -4)


def with_a_home_that_gives_a_cluster_only_a_lease(patch):
    patch.setattr(leases.Renewals, "waits_on", lambda *_: False)


def with_a_broken_fence(patch):
    """An incarnation that was only cut off goes on when it is back."""

    def obeyed(self, change):
        with suppress(Fenced, NoQuorum):
            save(self, change)

    save = CopiedJournal.save
    patch.setattr(CopiedJournal, "save", obeyed)


def saving_without_waiting_for_copies(patch):
    """Each write reaches the copies only with the next."""

    def ask(self, nodes, method, *arguments):
        if earlier := self.__dict__.pop("on_its_way", None):
            really(self, *earlier)
        if method != "write" or arguments[-1] is None:
            return really(self, nodes, method, *arguments)
        self.on_its_way = nodes, method, *arguments
        return dict.fromkeys(nodes, True)

    really = SimulatedKeepers.ask
    patch.setattr(SimulatedKeepers, "ask", ask)


def with_an_impatient_successor(patch):
    patch.setattr(node_loss, "full_wait", lambda lease: 0)


@pytest.mark.parametrize(
    ("sabotage", "first"),  # earlier seeds only take time
    [
        (without_fencing, 88),
        (sending_before_saving, 63),
        (with_endless_grants, 4),
        (with_an_impatient_home, 4),
        (with_a_home_that_gives_a_cluster_only_a_lease, 16),
        (with_a_broken_fence, 17),
        (saving_without_waiting_for_copies, 17),
        (with_an_impatient_successor, 17),
    ],
)
def test_the_audit_catches_a_broken_protocol(monkeypatch, sabotage, first):
    sabotage(monkeypatch)
    verdicts = (judge(chaos_scenario(seed)) for seed in range(first, first + len(SEEDS)))
    assert any("Traceback" not in problem for one in verdicts for problem in one.problems)


@pytest.mark.parametrize(
    ("sabotage", "first"), [(sending_before_saving, 63), (with_endless_grants, 4)]
)
def test_a_failure_shrinks_to_files_that_fail_alike_until_it_is_mended(sabotage, first, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        sabotage(patch)
        seeds = range(first, first + len(SEEDS))
        failed = next(v for seed in seeds if (v := judge(chaos_scenario(seed))).problems)
        small = peergrid.load(shrink(failed, math.inf).case.save(tmp_path))
        verdict = judge(small)
    assert failed.kinds[0] in verdict.kinds
    assert failed.jobs > 20
    assert verdict.sites <= 2 and verdict.jobs <= 2
    assert len(small.fault) <= 1
    assert judge(small).problems == []


def test_chaos_catches_a_takeover_that_does_not_wait_and_shrinks_it(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        with_an_impatient_successor(patch)
        drawn = (chaos_scenario(seed) for seed in range(27, 27 + len(SEEDS)))
        # With no loss of a node or a disk, only a takeover can move a site.
        plain = (one for one in drawn if not any(f.node or f.kind == "disk" for f in one.fault))
        verdicts = (judge(one) for one in plain if one.grid.failover is not None)
        failed = next(verdict for verdict in verdicts if verdict.problems)
        small = peergrid.load(shrink(failed, math.inf).case.save(tmp_path))
        verdict = judge(small)
    assert "still running after home replaced the attempt" in verdict.kinds
    assert (verdict.sites, verdict.jobs, len(small.fault)) == (2, 1, 1)
    assert small.grid.failover is not None
    assert judge(small).problems == []


@pytest.mark.parametrize("kind", ["partition", "cut"])
def test_chaos_notices_data_that_crosses_a_partition(monkeypatch, scenario, kind):
    job = {"submit": 0, "runtime": 5, "cpus": 1, "input": "1GB"}
    cut = {"kind": kind, "site": "b", "at": 10, "duration": 500}
    grid = scenario({"a": {"nodes": 0, "jobs": [job]}, "b": {"nodes": 1}}, {"fault": [cut]})
    assert judge(grid).kinds == []
    monkeypatch.setattr(Cuts, "data_path", lambda *_: USUAL)
    assert judge(grid).kinds == ["their data crossed a partition"]


def test_a_cut_and_a_trace_shrink_to_the_link_and_the_row_that_matter(monkeypatch, scenario):
    job = {"submit": 0, "runtime": 5, "cpus": 1, "input": "1GB"}
    sites = {"a": {"nodes": 0, "jobs": [job]}, "b": {"nodes": 1}, "c": {"nodes": 0}}
    cut = {"kind": "cut", "links": [["a", "b"], ["b", "c"]], "at": 10, "duration": 500}
    with monkeypatch.context() as patch:
        patch.setattr(Cuts, "data_path", lambda *_: USUAL)
        small = shrink(judge(scenario(sites, {"fault": [cut]})), math.inf)
    assert small.case.document["fault"] == [cut | {"links": [["a", "b"]]}]
    rows = [{"site": name, "start": 300, "end": 400} for name in "cbb"]
    monkeypatch.setattr(FaultyRuntime, "end_outage", lambda *_: 1 / 0)
    sites["a"]["jobs"] = [(0, 900, 1)]
    small = shrink(judge(scenario(sites, {"fault": [{"trace": rows}]})), math.inf)
    assert [len(fault["trace"]) for fault in small.case.document["fault"]] == [1]


def test_shrinking_stops_when_its_time_is_up(monkeypatch):
    with_endless_grants(monkeypatch)
    verdicts = (judge(chaos_scenario(seed)) for seed in range(4, 4 + len(SEEDS)))
    failed = next(verdict for verdict in verdicts if verdict.problems)
    small = shrink(failed, -1)
    assert (small.is_out_of_time, small.verdict) == (True, failed)


@pytest.mark.parametrize("seed", [3, 9, 13, 33])
def test_listing_the_jobs_keeps_them_as_they_were(seed, tmp_path):
    drawn = chaos_scenario(seed)
    listed = peergrid.load(Case.of(drawn).with_jobs_listed(drawn, read_log).save(tmp_path))
    before, after = set_up(drawn).plan, set_up(listed).plan
    assert (after.submissions, after.runtimes) == (before.submissions, before.runtimes)


def test_jobs_that_a_lasting_fault_strands_are_no_failure(scenario):
    sites = {"a": {"nodes": 1, "jobs": [(0, 100, 1)]}}
    verdict = judge(scenario(sites, {"fault": [{"site": "a", "at": 5}]}))
    assert (verdict.problems, verdict.seen["jobs stranded"]) == ([], 1)


def test_a_run_that_would_never_end_is_a_failure(monkeypatch, scenario):
    class OnlyWaits(LocalScheduler):
        has_decisions = True

        def _pass_with_steps(self, now):
            self.now = now
            return []

        def take_decisions(self):
            return [Revisit(self.now + HOUR, is_awaited=True)]

    monkeypatch.setattr("peergrid.peers.grid.LocalScheduler", OnlyWaits)
    hourly = {"reservations": [{"duration": "10m", "every": "1h"}]}
    sites = {"a": {"nodes": 1, "jobs": [(0, 1, 1)], "scheduler": hourly}}
    problems = judge(scenario(sites)).problems
    assert problems == ["it seems endless: 0 of 1 jobs have ended"]
