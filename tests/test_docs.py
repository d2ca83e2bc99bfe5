"""Runs the manual's examples, page by page, and checks its links and generated pages.

Each page starts in an empty folder. The first line of a fenced block says what is done with it:

- A block with `title="NAME"` is saved under that name. So are the files of the first tutorial,
  which other pages build on.
- A `python` block is run, and so are the `peergrid` commands in an `sh` block.
- A `text output` block has lines that the `sh` block before it must print, in that order.
- Any other block is only shown.
"""

import linecache
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import pytest
from typer.main import get_command

import peergrid
from peergrid.cli.main import app
from peergrid.scenarios.live.state import is_state
from peergrid.scenarios.readers.workloads import sacct
from tests.stand_in.cluster import install, simulate

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FILES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path for path in FILES}
FIRST_TUTORIAL = "docs/start/compare-clusters.md"
WHATIF_TUTORIAL = "docs/start/plan-a-change.md"
NOTEBOOK_TUTORIAL = "docs/start/notebook.md"  # Its blocks share their names, as cells do.
# These take minutes, or need a cluster or a public log. They are only parsed.
NOT_RUN = re.compile(r"study|twelve-servers|--runs \d\d|--address|\.swf\.gz")


class Block(NamedTuple):
    language: str
    title: str
    is_output: bool
    text: str


def blocks(page):
    fenced = r'(?ms)^```(\w+)(?: title="(.+?)"|( output))?\n(.*?)^```'
    found = re.findall(fenced, PAGES[page].read_text(encoding="utf-8"))
    return [Block(language, title, bool(output), text) for language, title, output, text in found]


def single_spaced(text):
    return " ".join(text.split())


@pytest.fixture
def live_grids(cluster, monkeypatch, tmp_path):
    """Puts live grids on the shared Ray, and stops any that a failure has left up."""
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    yield
    for folder in filter(is_state, tmp_path.iterdir()):
        peergrid.LiveGrid(folder).down()


def run_script(script, cli):
    """Runs the `peergrid` commands of a shell script, and returns what they printed."""
    printed = ""
    for line in script.replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        if "sacct" in (program, *arguments[:1]):
            assert shlex.join([program, *arguments]).startswith(sacct.COMMAND)
        elif program == "peergrid" and NOT_RUN.search(shlex.join(arguments)):
            get_command(app).commands[arguments[0]].make_context("peergrid", arguments[1:])
        elif program == "peergrid":
            code, output, complaint = cli(*arguments)
            assert code == 0, complaint
            printed += output
    return printed


def check_output(shown, printed):
    rest = single_spaced(printed)
    for line in map(single_spaced, shown.splitlines()):
        assert line in rest, printed
        rest = rest.partition(line)[2]


def check_figures(folder):
    assert (folder / "figures/figure-mean-wait-by-site.pdf").read_bytes().startswith(b"%PDF")
    assert "The fit to the logs is good" in (folder / "figures/provenance.txt").read_text()


def check_squares(folder):
    assert (folder / "squares.txt").read_text() == "1\n4\n9\n"


def check_whatif_figure(folder):
    assert "The mean wait" in (folder / "figures/figure-waits-before-and-after.svg").read_text()
    assert (folder / "figures/figure-waits-before-and-after.pdf").read_bytes().startswith(b"%PDF")


CHECKS_OF_FILES = {
    FIRST_TUTORIAL: check_figures,
    WHATIF_TUTORIAL: check_whatif_figure,
    "docs/start/run-real-jobs.md": check_squares,
}


@pytest.mark.parametrize("page", [name for name in PAGES if blocks(name)])
def test_the_examples_work(page, cli, cluster, write, live_grids, tmp_path, monkeypatch):
    if page == WHATIF_TUTORIAL:
        monkeypatch.setenv("PATH", install(tmp_path / "slurm", simulate(days=4))["PATH"])
    for block in blocks(FIRST_TUTORIAL) + blocks(page):
        if block.title:
            write(block.text, block.title)
    printed, names = "", {}
    for block in blocks(page):
        if block.language == "python" and not block.title:
            # Python keeps the source of a script or a cell, and a saved result needs it.
            cell = f"<block {hash(block.text)}>"
            monkeypatch.setitem(linecache.cache, cell, (0, None, block.text.splitlines(True), cell))
            exec(compile(block.text, cell, "exec"), names if page == NOTEBOOK_TUTORIAL else {})
        elif block.language == "sh" and not block.title:
            printed = run_script(block.text, cli)
        elif block.is_output:
            check_output(block.text, printed)
    if page in CHECKS_OF_FILES:
        CHECKS_OF_FILES[page](tmp_path)


def links(page):
    """Yields each file that the page links to, with the anchor in it, which may be empty."""
    path = PAGES[page]
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", path.read_text()):
        yield (path.parent / (file or path.name)).resolve(), anchor


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.is_file()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{target.name}#{anchor}"


def test_the_index_lists_every_page():
    listed = {target for target, _ in links("docs/README.md")}
    unlisted = {name for name, path in PAGES.items() if path.resolve() not in listed}
    assert unlisted == {"README.md", "docs/README.md"}


def test_the_generated_references_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text(encoding="utf-8") != text]
    assert not stale, "run make docs"


@pytest.mark.parametrize("module", ["peergrid", "peergrid.testing", "peergrid.gym"])
def test_the_python_reference_has_every_public_name(module):
    reference = PAGES["docs/reference/python.md"].read_text(encoding="utf-8")
    names = import_module(module).__all__
    assert [name for name in names if f"## `{module}.{name}`" not in reference] == []
