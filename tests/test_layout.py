"""What import-linter does not check: no import cycle, and nothing that only Unix has."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp


def test_no_module_imports_itself_even_by_way_of_others():
    graph = grimp.build_graph("peergrid", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_a_simulation_needs_no_fcntl(tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; import peergrid as p; p.report, p.LiveGrid"
    script += f"; p.run(p.load('demo'), engine='inline', out={str(tmp_path)!r}, report=False)"
    subprocess.run([sys.executable, "-c", script], check=True)
