"""A program written against the release, which uses every public name and argument.

The test runs it in an empty folder. It may grow, but what is here must never have to change.
"""

import dataclasses
import inspect
from pathlib import Path

import peergrid
import peergrid.gym
import peergrid.testing
from peergrid import Bid, InputError, Job, LiveGrid, Policy, Result, RunError, Scenario

OWN_CODE = """
import peergrid

class Slowest(peergrid.Policy):
    def ask(self, job, home):
        site = self.site
        assert site.name == job.home and site.now >= job.submit and site.threshold == 60
        assert 0 <= site.utilization <= 1 and 0 <= site.random.random() < 1
        return site.partners

    def choose(self, job, bids):
        assert isinstance(job, peergrid.Job) and isinstance(bids[0], peergrid.Bid)
        return min(bids, key=lambda bid: bid.speed)

    def load_changed(self):
        self.site.tell(self.site.partners[0], {"load": [self.site.utilization]})

    def heard(self, partner, news):
        assert partner in self.site.partners and len(news["load"]) == 1

class Broken(peergrid.Policy):
    def choose(self, job, bids):
        return None

    def ask(self, job, home):
        return self.site.partners

def longest_first(job):
    return -job.estimate

def last_bid(job, bids):
    return bids[-1]
"""
Path("mine.py").write_text(OWN_CODE)
Path("a.csv").write_text("submit,runtime,cpus\n0,10,1\n0,20,1\n")
Path("b.csv").write_text("submit,runtime,cpus\n100,10,1\n")
SIZES = {"site.a.nodes": 1, "site.b.nodes": 1, "site.b.speed": 0.5}


def run(changes, **options):
    scenario = peergrid.load("a.csv", Path("b.csv"), set=SIZES | changes)
    assert isinstance(scenario, Scenario) and scenario.source == "a.csv, b.csv"
    return peergrid.run(scenario, engine="inline", **options)


def raises(kind, call):
    try:
        call()
    except kind:
        return True
    return False


result = run({}, actors="auto", time_scale=None, address=None, seed=3, out="out", report=False)
assert isinstance(result, Result) and result.summary["mean_wait"] > 3 and result.shares is None
assert result.jobs["start"].to_list() == result.allocations["start"].to_list() == [0, 10, 100]
result.save("again", report=False)
assert peergrid.report("again") == Path("again/report.html")

assert run({"grid.policy": "mine.py:Slowest"}).jobs["site"].to_list() == ["b"] * 3
assert run({"scheduler.order": "mine.py:longest_first"}).jobs["start"].to_list() == [20, 0, 100]
chosen = run({"grid.policy": "central", "grid.selector": "mine.py:last_bid"}).jobs["site"]
assert chosen.n_unique() == 1
assert raises(RunError, lambda: run({"grid.policy": "mine.py:Broken"}))
assert raises(InputError, lambda: run({"grid.policy": "none such"}))
assert issubclass(InputError, ValueError) and issubclass(RunError, RuntimeError)

job = Job(
    **dict.fromkeys(["id", "submit", "cpus", "estimate", "memory", "input", "output"], 1),
    **dict.fromkeys(["home", "user", "account", "queue"], ""),
    priority=0,
)
bid = Bid(site="a", wait=0, response=2, transfer=0, utilization=0, cpus=1, speed=1, price=0)
assert Policy().choose(job, [dataclasses.replace(bid, response=3), bid]) is bid


@dataclasses.dataclass
class Ping:
    at: peergrid.Seconds


class Hub(peergrid.Service):
    @peergrid.on(Ping)
    def pinged(self, sender, ping):
        pass


class Homebody(peergrid.Protocol):
    services = {"hub": Hub}

    def place(self, job):
        self.site.award(job, self.site.name)


assert inspect.isclass(peergrid.Outcome) and inspect.isclass(peergrid.testing.Event)
assert peergrid.gym.ID and peergrid.gym.BID_FEATURES and peergrid.gym.JOB_FEATURES
assert inspect.isclass(peergrid.gym.SiteChoiceEnv) and callable(peergrid.testing.chaos)
peergrid.testing.ScriptedGrid(Homebody, {"a": 1})
scenario = peergrid.load("a.csv", "b.csv", set=SIZES)
assert peergrid.Simulation(scenario).finish(out=None, report=False).summary["jobs"] == 3
peergrid.sweep(scenario, {"grid.policy": ["local", "pool"]}, seeds=1, engine="inline")
peergrid.report("again", figures="figures", notify=lambda notice: None)

# A grid that is down answers none of these, so they are only matched to their signatures.
grid = LiveGrid(state="state", notify=print)
assert raises(InputError, grid.status)
submission = {"site": "a", "cpus": 1, "time": "1h", "key": "k", "rerun": False, "inputs": []}
submission |= {"outputs": [], "env": {}, "memory": 0, "requires": {}, "queue": "", "vo": ""}
submission |= {"gpus": 0, "nodes": 1, "grace": "5s", "name": "", "retries": 0, "array": "1-2"}
submission |= {"after": [], "chdir": None}
for method, arguments, keywords in [
    (peergrid.Executor, [grid], {"time": "10m"}),
    (grid.up, [], {"accept_loss": ["a"]}),
    (grid.status, ["a-1"], {}),
    (grid.cancel, [], {"all": True}),
    (grid.follow, [], {"id": "a-1"}),
    (grid.up, [], {"scenario": None, "address": None}),
    (grid.down, [], {}),
    (grid.submit, [], {"command": ["true"], "priority": 1} | submission),
    (grid.wait, ["a-1", "a-2"], {"timeout": 1}),
    (grid.cancel, ["a-1", "a-2"], {}),
    (grid.logs, [], {"id": "a-1"}),
    (grid.fetch, [], {"id": "a-1", "to": ".", "overwrite": True}),
    (grid.purge, [], {"older_than": "1d"}),
    (grid.join, [], {"site": "c", "set": {}, "partners": []}),
    (grid.drain, [], {"site": "c"}),
    (grid.leave, [], {"site": "c", "timeout": 1}),
]:
    inspect.signature(method).bind(*arguments, **keywords)
print("all names work")
