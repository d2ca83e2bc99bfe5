"""A protocol's `always` and `at_end`: how they fail, what they see, and where they are called."""

import enum
import re
from dataclasses import dataclass

import pytest

import peergrid
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.testing import ScriptedGrid, chaos
from tests.helpers import EXAMPLES

SITES = {"a": 1, "b": 1, "c": 1}


def checking(check, name="always"):
    return type("Checked", (peergrid.Protocol,), {name: staticmethod(check)})


def asserts(sites):
    assert len(sites) == 3, "a site is missing"


def returns_false(sites):  # noqa: RET503
    if len(sites) < 3:
        return False


def returns_a_message(sites):
    return "" if len(sites) == 3 else "a site is missing"


def returns_a_bool(sites):
    return len(sites) == 3


@pytest.mark.parametrize(
    ("check", "message", "lines_down"),
    [
        (asserts, ": a site is missing", 1),
        (returns_false, "", 2),
        (returns_a_message, ": a site is missing", 1),
        (returns_a_bool, "", 1),
    ],
)
def test_a_breach_names_its_time_and_line(check, message, lines_down):
    grid = ScriptedGrid(checking(check), SITES)
    grid.advance(12.5)
    with pytest.raises(AssertionError) as breach:
        grid.kill("b")
    place = f"(line {check.__code__.co_firstlineno + lines_down}, in {check.__name__})"
    assert str(breach.value).endswith(f"Checked failed its check at 12.5 s{message} {place}")


@pytest.mark.parametrize(
    ("check", "problem"),
    [
        (lambda sites: len(sites), "returned 3 from a check"),
        (lambda sites: sites[0].site.save(1), "a check may only look"),
        (lambda sites: sites["z"], "looked up z, which is no site"),
        (lambda sites: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_check_is_not_a_pass(check, problem):
    with pytest.raises(peergrid.RunError, match=problem):
        ScriptedGrid(checking(check), SITES).advance(1)


def test_what_a_check_sees():
    class Mood(enum.Enum):
        CALM = 1

    class Looking(peergrid.Protocol):
        services = {"bank": peergrid.Service}
        mood = Mood.CALM

        @staticmethod
        def always(sites):
            if sites.down:
                a = sites["a"]
                assert [a] == list(sites) == [sites[0]] == list(dict(sites).values())
                assert sites["bank"] is sites.services["bank"]
                assert a.mood is Mood.CALM
                assert (sites.get("b"), "c" in sites, "a" in sites) == (None, False, True)
                return f"{sites.down} {list(sites.paused)} {sites.now} {a.site.now}"
            return None

    grid = ScriptedGrid(Looking, SITES)
    grid.pause("b", 100)
    grid.kill("c", at=7)
    with pytest.raises(AssertionError, match=re.escape("('c',) ['b'] 7.0 7.0")):
        grid.advance(10)


@pytest.mark.parametrize(
    ("name", "method", "form"),
    [
        ("always", lambda self, sites: None, "a @staticmethod, always(sites)"),
        ("at_end", lambda self: None, "a @staticmethod, at_end(sites)"),
        ("left", lambda self: None, "left(self, site)"),
    ],
)
def test_a_method_that_only_shares_a_hooks_name_is_refused(name, method, form):
    with pytest.raises(peergrid.InputError, match=re.escape(form) + ".* or rename it"):
        ScriptedGrid(type("Old", (peergrid.Protocol,), {name: method}), SITES)


@dataclass
class Payment:
    job: int


class Credits(peergrid.Protocol):
    """A payment is sent once, so a fault can lose it."""

    def __init__(self):
        self.credits = self.site.saved or 0

    def add(self, amount):
        self.credits += amount
        self.site.save(self.credits)

    def ended(self, job, outcome):
        if outcome.site:
            self.add(-1)
            self.site.send(outcome.site, Payment(job.id))

    @peergrid.on(Payment)
    def paid(self, sender, payment):
        self.add(1)

    @staticmethod
    def at_end(sites):
        total = sum(one.credits for one in sites)
        assert total == 0, f"credits sum to {total}"


def test_the_end_is_checked_once_messages_have_arrived_and_sites_are_back():
    grid = ScriptedGrid(Credits, {"a": 0, "b": 1})
    grid.submit("a", 10)
    grid.kill("b", "2d", at=100)
    grid.finish()
    assert (grid["a"].credits, grid["b"].credits) == (-1, 1)
    grid.lose(Payment)
    grid.submit("a", 10)
    with pytest.raises(AssertionError, match="credits sum to -1"):
        grid.finish()


def test_chaos_finds_and_shrinks_a_lost_payment(scenario):
    base = scenario({"a": {"nodes": 0, "jobs": [(0, 600, 1)] * 3}, "b": {"nodes": 1}})
    with pytest.raises(AssertionError, match=r"(?s)With 2 sites, 1 job, 1 fault.*credits sum to"):
        chaos(Credits, base=base)


def test_chaos_finds_and_shrinks_an_election_that_needs_no_majority(cli, write):
    source = (EXAMPLES / "leader.py").read_text()
    write(source.replace("2 * len(self.votes) >", "2 * len(self.votes) >="), "broken.py")
    sites = '[[site]]\nname = "a"\nnodes = 1\nworkload = { model = "bag", jobs = 1, runtime = 900 }'
    write(f'{sites}\n[[site]]\nname = "b"\nnodes = 1\n', "two.toml")
    code, said, complaint = cli("chaos", "two.toml", "--policy", "broken.py:Leader", "--runs", 3)
    assert code == 1
    assert re.search(r"at [\d,.]+ s: more than one leader: .* \(line \d+, in always\)", complaint)
    assert "to 2 sites, 1 job, 1 fault" in said


def test_chaos_strikes_the_roles_that_a_protocol_takes_and_draws_the_rest_as_before():
    faults = chaos_scenario(1, changes={"grid.policy": f"{EXAMPLES}/leader.py:Leader"}).fault
    assert {fault.role for fault in faults} == {None, "leader"}
    without_roles = chaos_scenario(1, changes={"grid.policy": Credits}).fault
    assert [f for f in faults if not f.role] == list(without_roles)


def test_a_plain_run_checks_or_says_that_it_did_not(scenario, write, tmp_path):
    code = "import peergrid\nclass P(peergrid.Protocol):\n def always(sites): return sites.now < 5"
    policy = {"grid.policy": f"{write(code, 'p.py')}:P"}
    one = scenario({"a": {"nodes": 1, "jobs": [(0, 10, 1)]}}, policy)
    with pytest.raises(peergrid.RunError, match=r"failed its check at 10 s \(line 3, in always"):
        peergrid.run(one, engine="inline", out=tmp_path / "out", report=False)
    assert (tmp_path / "out/jobs.csv").exists()
    many = {"a": {"nodes": 1, "jobs": [(0, 10, 1)]}, "b": {"nodes": 1, "count": 50}}
    unchecked = [
        peergrid.Simulation(one).finish(),
        peergrid.run(scenario(many, policy), engine="inline"),
    ]
    for result in unchecked:
        assert "did not check the protocol's always" in " ".join(result.summary["notices"])
