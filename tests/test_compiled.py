import os
import shutil
import subprocess
import sys
from importlib import import_module
from itertools import count, islice, product
from pathlib import Path

import pytest

import hatch_build
from peergrid.peers.simulation.counters import PackedRows
from peergrid.peers.simulation.windows import run_inline
from peergrid.scenarios import compiled
from peergrid.scenarios.experiments.chaos.trial import chaos_scenario
from peergrid.scenarios.setup.setup import set_up
from peergrid.scenarios.spec.loading import revise
from tests.helpers import history_on, peergrid_process
from tests.uncompiled import call_uncompiled, unless_longer_than

pytestmark = pytest.mark.slow


CALM = {"fault": [], "grid.service_time": 0}
VARIANTS = [{}, CALM, CALM | {"grid.policy": "local"}]  # Each takes its own way through a host.


def history_of(seed, changes):
    return history_on(revise(chaos_scenario(seed), changes), 1)


def histories_and_files(cases):
    """A few would take minutes. They are given up, and are checked only as far as they got."""
    names = (path.relative_to(compiled.PACKAGE).with_suffix("") for path in compiled.sources())
    modules = [import_module(".".join(("peergrid", *name.parts))) for name in names]
    histories = [unless_longer_than(600_000, history_of, *case) for case in cases]
    return histories, {Path(module.__file__).suffix for module in modules}


def seeds_with(named_nodes, rules, how_many):
    def suits(seed):
        document = chaos_scenario(seed)._as_given
        has_rules = any(
            len(table.get("scheduler", {})) > 4 for table in [document, *document["site"]]
        )
        has_nodes = any("node_types" in site for site in document["site"])
        return (has_nodes, has_rules) == (named_nodes, rules)

    return list(islice(filter(suits, count(1)), how_many))


def test_plain_python_stays_in_bounds_and_gives_the_same_history():
    seeds = seeds_with(True, True, 4) + seeds_with(True, False, 1)
    seeds += seeds_with(False, True, 2) + seeds_with(False, False, 1)
    cases = list(product(seeds, VARIANTS))
    plain, suffixes = call_uncompiled(histories_and_files, cases)
    assert suffixes == {".py"}
    whole = [(case, history) for case, history in zip(cases, plain, strict=True) if history]
    assert len(whole) > len(cases) / 2
    for case, history in whole:
        assert history == history_of(*case), case


def write_before_the_start():
    rows = PackedRows()
    rows._used = -7
    rows.add(*range(7))


def test_the_uncompiled_run_refuses_a_negative_index():
    with pytest.raises(AssertionError, match="the index -7 is negative"):
        call_uncompiled(write_before_the_start)


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Its folder is a link, as in a checkout. It is not worth optimizing."""
    monkeypatch.setattr(hatch_build, "FLAGS", [*hatch_build.FLAGS, "-O0"])
    (tmp_path / "real").mkdir()
    (tmp_path / "small").mkdir()
    (tmp_path / "small/inner").symlink_to("../real")
    (tmp_path / "real/twice.py").write_text("def twice(x):\n    return 2 * x\n")
    (tmp_path / "real/twice.pxd").write_text("cpdef long twice(long x)\n")
    return tmp_path / "small"


def answer(package):
    script = "from small.inner import twice as t; print(t.twice(4), t.__file__.endswith('.py'))"
    return subprocess.check_output([sys.executable, "-c", script], cwd=package.parent, text=True)


needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


@needs_compiler
def test_a_binary_never_outlives_an_edit_even_if_there_is_no_compiler(package, monkeypatch):
    hatch_build.build_in_place(package)
    assert (answer(package), compiled.problem(package)) == ("8 False\n", None)
    (package / "inner/twice.py").write_text("def twice(x):\n    return 20 * x\n")
    assert compiled.problem(package) == compiled.STALE
    monkeypatch.setenv("CC", "false")
    hatch_build.build_in_place(package)
    assert (answer(package), compiled.problem(package)) == ("80 True\n", compiled.SLOW)


@needs_compiler
def test_an_error_in_our_source_fails_the_build(package):
    (package / "inner/twice.pxd").write_text("cpdef long twice(long x, long y)\n")
    with pytest.raises(hatch_build.BuildError, match=r"Cython refused small/inner/twice\.py"):
        hatch_build.build_in_place(package)


def test_a_module_depends_on_what_it_cimports_and_on_nothing_else(package):
    for name, text in {
        "a": "from .b cimport B",
        "b": "from small.inner.c cimport C",
        "c": "",
    }.items():
        (package / f"inner/{name}.pxd").write_text(text)
        (package / f"inner/{name}.py").touch()
    before = compiled.sources(package)
    (package / "inner/c.pxd").write_text("cdef class C: pass")
    changed = dict(compiled.sources(package).items() - before.items())
    assert {source.stem for source in changed} == {"a", "b", "c"}


def test_what_a_driver_sends_to_its_actors_opens_where_nothing_is_compiled():
    """A cluster's nodes may have other installs than the driver has."""
    scenario = chaos_scenario(seeds_with(True, True, 1)[0])
    plan = set_up(scenario).plan
    run_inline(plan, lambda records: None)  # which fills its caches
    assert call_uncompiled(slots_in, plan) == slots_in(plan)


def slots_in(plan):
    return [plan.grid.scheduler_for(site).slots for site in range(len(plan.grid.sites))]


def test_a_run_that_is_not_compiled_says_so_once(tmp_path):
    bare = shutil.ignore_patterns("*.so", "*.pyd")
    shutil.copytree(compiled.PACKAGE, tmp_path / "peergrid", ignore=bare)
    arguments = [
        "demo",
        "--engine",
        "inline",
        "--set",
        "workload.until=1h",
        "--out",
        tmp_path / "out",
    ]
    done = peergrid_process("run", *arguments, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stderr.count(compiled.SLOW)) == (0, 1)
    assert compiled.SLOW not in (tmp_path / "out/summary.json").read_text()
