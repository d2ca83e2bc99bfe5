import sys
from textwrap import dedent

import pytest

import peergrid
from peergrid.scenarios.experiments.sweeps.trial import TrialPaths
from peergrid.scenarios.running import Options
from tests.helpers import column, job, saved_tables

pytestmark = pytest.mark.slow

SITES = {
    "a": {"nodes": 1, "jobs": [(0, 1000, 1), (1, 100, 1)]},
    "b": {"nodes": 1, "price": 2},
    "c": {"nodes": 1, "price": 1},
}
DEAREST = """
    import peergrid
    from helper import price

    class Mine(peergrid.Policy):
        def choose(self, job, bids):
            return max(bids, key=price)
"""


@pytest.fixture
def code(tmp_path):
    """Writes a user's file in a folder of its own, and returns how a scenario names it."""
    (tmp_path / "code").mkdir()
    (tmp_path / "code/helper.py").write_text("def price(bid):\n    return bid.price\n")

    def write(source, file="mine.py"):
        (tmp_path / "code" / file).write_text(dedent(source).lstrip())
        return f"{tmp_path / 'code' / file}:Mine"

    return write


def policy(*lines):
    return "\n    ".join(["import peergrid\nclass Mine(peergrid.Policy):", *lines])


@pytest.mark.parametrize("file", ["mine.py", "policies.py", "my policy.v2.py"])
def test_a_policy_in_a_file_chooses_the_winner(run, code, file):
    result = run(SITES, {"grid.policy": code(DEAREST, file)})
    assert column(result, "site") == ["a", "b"]
    assert result.summary["policy"] == f"{file}:Mine"
    assert "helper" not in sys.modules


def test_a_policy_asks_only_whom_it_names(run, code):
    mine = code(policy("def ask(self, job, home): return ['c']"))
    result = run(SITES, {"grid.policy": mine})
    assert column(result, "site") == ["a", "c"]
    assert result.summary["messages"]["call_for_bids"] == 2


def test_sites_tell_each_other_news(run, code):
    mine = policy(
        "def __init__(self):",
        "    self.idle = []",
        "    if self.site.name == 'c': self.site.tell('a', {'idle': True})",
        "def heard(self, partner, news): self.idle += [partner] * news['idle']",
        "def ask(self, job, home): return self.idle",
    )
    assert column(run(SITES, {"grid.policy": code(mine)}), "site") == ["a", "c"]


@pytest.mark.parametrize("more", [{}, {"scheduler.preempt": "requeue"}])
def test_an_order_sees_the_jobs_labels(run, code, more):
    order = code("def Mine(job): return -0.5 if job.user == 'vip' else job.estimate")
    jobs = [job(0, 100), job(1, 30), job(2, 20), job(3, 50, user="vip")]
    result = run({"a": {"nodes": 1, "jobs": jobs}}, {"scheduler.order": order, **more})
    assert column(result, "start") == [0, 170, 150, 100]


@pytest.mark.parametrize("paradigm", ["central", "hierarchical", "broker"])
def test_a_selector_picks_the_site(run, code, paradigm):
    selector = code("def Mine(job, bids): return max(bids, key=lambda bid: bid.price)")
    sites = SITES | {"a": {"nodes": 0, "jobs": [(0, 100, 1)]}}
    assert column(run(sites, {"grid.policy": paradigm, "grid.selector": selector}), "site") == ["b"]


def test_a_selector_that_nothing_uses_gets_a_notice(run):
    assert (
        "grid.selector is used only"
        in run(SITES, {"grid.selector": "random"}).summary["notices"][0]
    )


def test_an_entry_point_names_a_policy(run, code, tmp_path, monkeypatch):
    code(policy("def ask(self, job, home): return ['b']"), "installed_policy.py")
    about = tmp_path / "code/installed_policy-1.0.dist-info"
    about.mkdir()
    (about / "METADATA").write_text("Name: installed-policy\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[peergrid.policies]\nonly-b = installed_policy:Mine\n")
    monkeypatch.syspath_prepend(tmp_path / "code")
    assert column(run(SITES, {"grid.policy": "only-b"}), "site") == ["a", "b"]
    with pytest.raises(peergrid.InputError, match="did you mean 'only-b'"):
        run(SITES, {"grid.policy": "onlyb"})


def test_a_path_is_relative_to_the_scenario_file(code, tmp_path):
    code(DEAREST)
    (tmp_path / "s.toml").write_text(
        '[grid]\npolicy = "code/mine.py:Mine"\n[[site]]\nname = "a"\nnodes = 1\n'
        'workload = { model = "bag", jobs = 2, runtime = 5 }\n'
    )
    assert peergrid.run(peergrid.load(tmp_path / "s.toml"), engine="inline").summary["jobs"] == 2


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        (
            "grid.policy",
            policy("def choose(s, j, b): 1 / 0"),
            r"a/2, raised Zero.*line 3, in choose",
        ),
        ("grid.policy", policy("def choose(s, j, b): return 'b'"), "a/2, chose 'b'"),
        ("grid.policy", policy("def choose(s, j, b): pass"), "a/2, chose None"),
        ("grid.policy", policy("def ask(s, j, h): return ['x']"), "a/1, asked 'x', which is not"),
        ("grid.policy", policy("def ask(s, j, h): return 'b'"), "a/1, asked 'b': return a list"),
        ("grid.policy", policy("def ask(s, j, h): raise SystemExit"), "a/1, raised SystemExit"),
        ("grid.policy", policy("def __init__(s): s.site.tell('x', 1)"), "not a partner of a"),
        ("scheduler.order", "def Mine(job): return float('nan')", "a/1, gave nan"),
        ("scheduler.order", "def Mine(job): return 10**400", "a/1, gave 1"),
        ("scheduler.order", "def Mine(job): return job.runtime", "a/1, raised AttributeError"),
    ],
)
def test_a_mistake_stops_the_run_with_the_name_and_the_job(run, code, key, source, message):
    with pytest.raises(peergrid.RunError, match=f"^mine.py:Mine.*{message}"):
        run(SITES, {key: code(source)})


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("grid.policy", "class Mine: pass", "subclass of peergrid.Policy"),
        ("grid.policy", "class Mines: pass", "did you mean 'Mines'"),
        ("grid.policy", "def broken(:", "SyntaxError.*line 1"),
        ("grid.policy", "x = 1\nimport absent_module", "absent_module.*line 2"),
        ("scheduler.order", "def Mine(a, b): pass", r"function of \(job\)"),
        ("grid.selector", "Mine = 3", r"function of \(job, bids\)"),
    ],
)
def test_code_that_cannot_be_used_is_bad_input(run, code, key, source, message):
    with pytest.raises(peergrid.InputError, match=message):
        run(SITES, {key: code(source)})


def test_an_edit_of_a_helper_makes_a_sweep_run_again(scenario, code, tmp_path):
    mine = scenario(SITES, {"grid.policy": code(DEAREST)})
    before = [TrialPaths(tmp_path).of(mine, Options("inline")) for _ in range(2)]
    code("def price(bid): return -bid.price", "helper.py")
    assert before[0] == before[1] != TrialPaths(tmp_path).of(mine, Options("inline"))


def test_code_reaches_actors_that_cannot_import_it(cluster, scenario, code, tmp_path):
    mine = scenario(SITES, {"grid.policy": code(DEAREST)})
    tables = [
        saved_tables(peergrid.run(mine, engine=engine, actors=2), tmp_path / engine)
        for engine in ("ray", "inline")
    ]
    assert tables[0] == tables[1]


@pytest.mark.parametrize("engine", ["ray", "realtime"])
def test_a_mistake_in_an_actor_names_the_job(cluster, scenario, code, engine):
    mine = scenario(SITES, {"grid.policy": code(policy("def choose(s, j, b): 1 / 0"))})
    with pytest.raises(peergrid.RunError, match=r"^mine\.py:Mine, on job a/2, raised Zero"):
        peergrid.run(mine, engine=engine, actors=1)
