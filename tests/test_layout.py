"""What import-linter does not check: one meaning for each type's name, and no import cycle."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
FOLDERS = ("peers", "policies", "scenarios", "topology")


def test_no_two_types_share_a_name():
    names = Counter()
    for path in (path for folder in FOLDERS for path in (ROOT / folder).rglob("*.py")):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            named = node.targets[0] if isinstance(node, ast.Assign) else node
            name = getattr(named, "name", getattr(named, "id", "")).lstrip("_")
            names[name] += name[:1].isupper() and not name.isupper()
    assert names["Runtime"] == 1
    assert [name for name, uses in names.items() if uses > 1] == []


def test_no_module_imports_itself_even_by_way_of_others():
    graph = grimp.build_graph("peergrid", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_a_simulation_needs_no_fcntl(tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; import peergrid as p; p.report, p.LiveGrid"
    script += f"; p.run(p.load('demo'), engine='inline', out={str(tmp_path)!r}, report=False)"
    subprocess.run([sys.executable, "-c", script], check=True)
