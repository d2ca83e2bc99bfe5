"""Chaos under a user's protocol: what it lets pass, what it finds, and how it says so."""

import math
import shlex
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest

import peergrid
from peergrid.scenarios.experiments.chaos import watch
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.testing import ScriptedGrid, chaos

PICKY = """\
from dataclasses import dataclass
import peergrid

class Picky(peergrid.Protocol):
    @dataclass
    class Params:
        k: int = 0

    def choose(self, job, bids):
        return bids[self.params.k]
"""


class Hub(peergrid.Service):
    pass


class Ticking(peergrid.Protocol):
    services = {"hub": Hub}

    def __init__(self):
        self.tick()

    def tick(self):
        self.site.after(20, self.tick)


def test_timers_may_tick_for_ever_and_faults_hit_its_services():
    chaos(Ticking, runs=2)
    faults = [
        fault
        for seed in range(1, 4)
        for fault in chaos_scenario(seed, changes={"grid.policy": Ticking}).fault
    ]
    assert any("service.hub" in fault.targets for fault in faults)


def test_a_job_may_be_rejected_on_purpose():
    class Refusing(peergrid.Protocol):
        def place(self, job):
            self.site.reject(job)

    chaos(Refusing, runs=2, seed=2)


def test_a_forgotten_job_is_found_though_timers_tick(scenario):
    class Forgetful(Ticking):
        patience = 3000

        def place(self, job):
            if job.cpus == 1:
                self.site.keep(job)

    base = scenario({"a": {"nodes": 2, "jobs": [(0, 9, 1), (1, 9, 2), (2, 9, 1)]}})
    with pytest.warns(match="1 jobs had no site"):
        chaos(Forgetful, base=base, runs=1)
    with pytest.raises(AssertionError) as failure:
        chaos(Forgetful, base=base, strict=True, shrink=600)
    assert "had no site within the protocol's patience: a/2" in str(failure.value)
    assert "With 1 site, 1 job, 0 faults, 0 settings" in str(failure.value)
    assert str(failure.value).endswith("id,submit,runtime,cpus\n2,1,9,2")
    Forgetful.patience = math.inf
    with pytest.raises(AssertionError, match="still waiting for the protocol to place them: a/2"):
        chaos(Forgetful, base=base, shrink=0)


def test_messages_that_multiply_are_endless(monkeypatch):
    @dataclass
    class Echo:
        pass

    class Echoing(peergrid.Protocol):
        @peergrid.on(Echo)
        def echo(self, sender, message):
            self.site.send(sender, message)
            self.site.send(sender, message)

    monkeypatch.setattr(watch, "MAX_EVENTS_A_SECOND", 1000)
    grid = ScriptedGrid(Echoing, {"a": 1, "b": 1})
    grid.inject("a", "b", Echo())
    with pytest.raises(peergrid.RunError, match="endless, as time stands still"):
        grid.advance(100)


def test_a_call_that_never_returns_is_interrupted(monkeypatch):
    class Stuck(peergrid.Protocol):
        def place(self, job):
            while True:
                pass

    monkeypatch.setattr(watch, "MAX_CALL", 0.1)
    with pytest.raises(AssertionError, match=r"still running after 0.1 s.*line \d+, in place"):
        chaos(Stuck, seed=2, shrink=0)
    assert signal.getitimer(signal.ITIMER_VIRTUAL) == (0, 0)


def test_a_mistake_is_one_line_and_shrinks_to_a_file_that_repeats_it(cli, write):
    write(PICKY, "picky.py")
    bag = '{ model = "bag", jobs = 6, runtime = 600 }'
    write(f'[[site]]\nname = "a"\ncount = 3\nnodes = 1\nworkload = {bag}', "base.toml")
    own = ["chaos", "base.toml", "--policy", "picky.py:Picky", "--seed", 2, "--runs", 1]
    code, out, err = cli(*own, "--set", "grid.params.k=3", "--out", "failed", "--shrink", 600)
    assert (code, "Traceback" in err, "shrinking seed 2" in err) == (1, False, True)
    assert "raised IndexError: list index out of range (line 10, in choose)\n" in err
    assert "--runs 1 --policy picky.py:Picky --set grid.params.k=3" in out
    assert "2 sites, 2 jobs, 0 faults, 1 setting" in out

    again = shlex.split(out.split("To repeat the small one: peergrid ")[1])
    assert again == ["chaos", "failed/chaos-2-small/scenario.toml", "--replay"]
    code, _, err = cli(*again)
    assert (code, "(line 10, in choose)" in err) == (1, True)
    Path("picky.py").write_text(PICKY.replace("self.params.k", "0"))
    assert cli(*again)[0] == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--policy", "sendr"], "did you mean 'sender'"),
        (["--policy", "ideal"], "has no faults"),
        (["--policy", "missing.py:Mine"], "missing.py"),
        (["--set", "seed=3"], "chaos draws the seed"),
        (["--policy", "late", "--set", "grid.params.k=1"], "late has none"),
        (["--replay"], "name the scenario"),
    ],
)
def test_bad_options_get_one_line(cli, arguments, message):
    code, _, err = cli("chaos", *arguments)
    assert (code, message in err, err.count("\n")) == (2, True, 1)
