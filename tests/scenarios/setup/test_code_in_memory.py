"""Classes and functions from a notebook's cells run, are told apart, and are saved as source."""

import ast
import linecache
import os
import pickle
import shutil
import subprocess
import sys
from itertools import count
from types import ModuleType

import networkx as nx
import polars as pl
import pytest

import peergrid
from peergrid.scenarios.setup.own_code import own_code
from peergrid.testing import chaos

pytestmark = pytest.mark.slow

JOBS = pl.DataFrame({"submit": range(0, 600, 50), "runtime": [900, 300] * 6, "cpus": [1] * 12})
SITES = [{"name": "a", "nodes": 1, "workload": JOBS}, {"name": "b", "nodes": 1, "count": 2}]
IMPORTS = """
import enum, functools, math
import numpy as np
import peergrid
from dataclasses import dataclass, field
"""
HELPERS = """
WEIGHTS = {"b-1": np.float64(2), "b-2": math.inf}
NEAR = {"a", "b-1", "b-2"}

@functools.cache
def weight(site):
    return WEIGHTS.get(site, 1) if site in NEAR else weight("a")

class Mood(enum.Enum):
    GLAD = 1

@dataclass
class Detail:
    mood: Mood

@dataclass
class Placed:
    details: "list[Detail]"
"""
PROTOCOL = """
class Counter(peergrid.Service):
    metrics = {"placed": "jobs"}

    @peergrid.on(Placed)
    def placed(self, sender, message):
        self.peer.count("placed", message.details[0].mood.value)

class Mine(peergrid.Policy):
    services = {"counter": Counter}

    @dataclass
    class Params:
        bias: peergrid.Seconds = 5
        tags: list[str] = field(default_factory=lambda: ["x"])

    @functools.cached_property
    def news(self):
        return Placed([Detail(Mood.GLAD)])

    def choose(self, job, bids):
        self.site.send("counter", self.news)
        super().choose(job, bids)
        return min(bids, key=lambda bid: math.sqrt(bid.wait + 1) * weight(bid.site))
"""
_cells = count()


@pytest.fixture
def notebook(monkeypatch):
    """Returns a function that starts a kernel and runs cells, statement by statement."""

    def start(*cells):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))

        def run(text):
            name = f"<cell {next(_cells)}>"
            monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
            for statement in ast.parse(text).body:
                exec(compile(ast.Module([statement], []), name, "exec"), vars(main))

        for cell in (IMPORTS, *cells):
            run(cell)
        main.run = run
        return main

    return start


def grid(policy, **keys):
    return {"site": SITES, "grid": {"policy": policy}, **keys}


def digest(policy):
    (code,) = own_code(peergrid.load(grid(policy))).values()
    return code.digest


def test_saved_source_repeats_the_run_without_the_notebook(notebook, tmp_path):
    cells = notebook(HELPERS, PROTOCOL, "a, b = (lambda job: job.estimate, lambda job: -job.id)")
    given = peergrid.load(
        grid(cells.Mine), set={"site.a.order": cells.b, "scheduler.order": cells.a}
    )
    result = peergrid.run(given, engine="inline", out=tmp_path / "first", report=False)
    assert result.summary["policy"] == "Mine" and len(result.metrics)
    shutil.move(tmp_path / "first", tmp_path / "moved")
    notebook()
    for _ in range(2):
        saved = tmp_path / "moved/scenario.resolved.toml"
        again = peergrid.run(saved, engine="inline", out=saved.parent, report=False)
        assert again.jobs.equals(result.jobs) and again.metrics.equals(result.metrics)
        assert again.summary["notices"] == result.summary["notices"] == []
        assert str(tmp_path) not in saved.read_text()


def test_a_result_holds_the_code_as_it_ran(notebook, tmp_path):
    cells = notebook(HELPERS, PROTOCOL)
    result = peergrid.run(grid(cells.Mine), engine="inline")
    cells.run("WEIGHTS = {}")
    result.save(tmp_path)
    assert peergrid.run(tmp_path / "scenario.resolved.toml", engine="inline").jobs.equals(
        result.jobs
    )
    assert not peergrid.run(grid(cells.Mine), engine="inline").jobs.equals(result.jobs)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ("Mine.patience = 7000", "something has changed since it was defined"),
        ("import networkx\nNEAR = networkx.path_graph(['a', 'b-1'])", "the Graph NEAR cannot be"),
        ("exec('def weight(site): return 2')", "has not kept the source of weight"),
    ],
)
def test_a_result_says_what_it_lacks_and_how_to_supply_it(notebook, cli, tmp_path, change, why):
    cells = notebook(HELPERS, PROTOCOL, change)
    result = peergrid.run(grid(cells.Mine), engine="inline", out="out", report=False)
    (notice,) = result.summary["notices"]
    assert why in notice and "--set grid.policy=FILE.py:Mine" in notice
    assert not list(tmp_path.glob("out/*/*.py"))
    code, _, errors = cli("run", "out/scenario.resolved.toml", "--engine=inline")
    assert code == 2 and errors.count("\n") == 1 and "--set grid.policy=FILE.py:Mine" in errors
    supplied = peergrid.load("out/scenario.resolved.toml", set={"grid.policy": cells.Mine})
    assert peergrid.run(supplied, engine="inline").jobs.equals(result.jobs)


def test_opening_a_result_runs_none_of_its_saved_code(notebook, tmp_path, capsys):
    cells = notebook("class Mine(peergrid.Policy):\n    print('defined')")
    peergrid.run(grid(cells.Mine), engine="inline", out=tmp_path, report=False)
    assert "print('defined')" in next(tmp_path.glob("*/*.py")).read_text()
    capsys.readouterr()
    notices = []
    peergrid.report(tmp_path, notify=notices.append)
    assert notices == [] and "defined" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "change",
    [
        "WEIGHTS['b-1'] = 3",
        "NEAR.remove('a')",
        "def weight(site): return 1",
        "Mine.patience = 7",
        "Counter.metrics = {}",
        PROTOCOL.replace("+ 1", "+ 1.0"),
        PROTOCOL.replace("= 5", "= 6"),
        PROTOCOL.replace('"x"', '"y"'),
        HELPERS.replace("GLAD = 1", "GLAD = 2"),
    ],
)
def test_the_digest_follows_all_that_the_class_uses(notebook, change):
    cells = notebook(HELPERS, PROTOCOL)
    before = digest(cells.Mine)
    cells.run(change)
    assert digest(cells.Mine) != before


def test_the_digest_lasts_through_runs_comments_and_a_new_process(notebook):
    cells = notebook(HELPERS, PROTOCOL)
    before = digest(cells.Mine)
    peergrid.run(grid(cells.Mine), engine="inline")
    cells.run("unused = weight('a')")
    assert digest(cells.Mine) == before
    show = "from peergrid.scenarios.setup.fingerprint import *; print(Fingerprint(Mine).digest)"
    script = IMPORTS + HELPERS + PROTOCOL.replace("bids):", "bids):\n  # Choose.\n") + show
    fresh = os.environ | {"PYTHONHASHSEED": "7"}
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=fresh).decode() == before + "\n"
    )


def test_a_module_beside_the_notebook_counts_and_travels(notebook, tmp_path, monkeypatch):
    (tmp_path / "beside.py").write_text("K = 1\ndef weight(site): return K")
    monkeypatch.syspath_prepend(tmp_path)
    cells = notebook(HELPERS, PROTOCOL, "import beside\nweight = lambda site: beside.weight(site)")
    before = digest(cells.Mine)
    cells.beside.K = 2
    (code,) = own_code(peergrid.load(grid(cells.Mine))).values()
    del sys.modules["beside"]
    assert code.digest != before and b"K" in code.pickled
    assert "it uses your module beside" in code.notices[0]


def test_frames_and_graphs_in_globals_count_by_their_contents(notebook):
    data = """import networkx, pandas, polars
NEAR = networkx.path_graph(3), pandas.DataFrame({"a": ["x"]}), polars.DataFrame({"a": [1]})"""
    before = digest(notebook(HELPERS, PROTOCOL, data).Mine)
    looked = "NEAR[0].degree, NEAR[0].edges, NEAR[1].describe(), NEAR[2].describe()"
    assert digest(notebook(HELPERS, PROTOCOL, data, looked).Mine) == before
    for old, new in (("(3)", "(4)"), ('"x"', '"y"'), ("[1]", "[2]")):
        assert digest(notebook(HELPERS, PROTOCOL, data.replace(old, new)).Mine) != before


def test_a_pickled_scenario_keeps_its_class(notebook):
    cells = notebook("class Mine(peergrid.Policy):\n    patience = 7")
    sent = pickle.dumps(peergrid.load(grid(cells.Mine)))
    notebook()
    assert peergrid.run(pickle.loads(sent), engine="inline").summary["policy"] == "Mine"


def test_errors_name_the_line_or_the_global(notebook):
    cells = notebook(HELPERS, PROTOCOL, "\n\ndef weight(site):\n    return 1 / 0")
    with pytest.raises(peergrid.RunError, match=r"^Mine, .*by zero \(line 4, in weight\)"):
        peergrid.run(grid(cells.Mine), engine="inline")
    cells.run("import threading\nweight = threading.Lock()")
    with pytest.raises(peergrid.InputError, match="choose uses weight, which cannot be copied"):
        peergrid.run(grid(cells.Mine), engine="inline")


def test_a_parameter_of_none_does_not_stop_a_save(notebook, tmp_path):
    cells = notebook(HELPERS, PROTOCOL.replace("Seconds", "Seconds | None"))
    given = peergrid.load(grid(cells.Mine), set={"grid.params.bias": None})
    result = peergrid.run(given, engine="inline", out=tmp_path, report=False)
    assert "lacks grid.params.bias" in result.summary["notices"][0]


def test_chaos_shrinks_a_scenario_from_memory(notebook, tmp_path):
    cells = notebook(HELPERS, PROTOCOL, "def weight(site): return 1 / 0")
    with pytest.raises(AssertionError, match="ZeroDivisionError"):
        chaos(base=grid(cells.Mine, topology=nx.path_graph(3)), runs=1, shrink=0.01, out=tmp_path)
    small = peergrid.load(next(tmp_path.glob("*.toml")), set={"grid.policy": cells.Mine})
    with pytest.raises(peergrid.RunError, match="ZeroDivisionError"):
        peergrid.run(small, engine="inline")


def test_a_class_from_a_cell_reaches_tasks_and_killed_actors(cluster, notebook, tmp_path):
    cells = notebook(HELPERS, PROTOCOL)
    given = grid(cells.Mine, fault=[{"site": "b-1", "at": 400, "duration": 200}])
    inline, on_actors = (peergrid.run(given, engine=e) for e in ("inline", "ray"))
    assert on_actors.jobs.equals(inline.jobs) and on_actors.summary["run"]["real_kills"] == 1

    def sweep():
        vary = {"grid.policy": ["local", cells.Mine]}
        found = peergrid.sweep(given, vary, seeds=1, out=tmp_path, report=False)
        return found.runs["mean_wait"][1], len(list(tmp_path.glob("sweep-runs/*")))

    assert sweep() == (inline.summary["mean_wait"], 2)
    cells = notebook(HELPERS, PROTOCOL)
    assert sweep() == (inline.summary["mean_wait"], 2)
    cells.run("WEIGHTS = {}")
    wait, saved = sweep()
    assert wait != inline.summary["mean_wait"] and saved == 3
