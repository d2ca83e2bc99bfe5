"""Runs the manual's examples, page by page, and checks its links.

Each page starts in an empty folder. A fenced block with a `title` is saved there under that name,
and so are the files of the first tutorial, which other pages build on. Then the page's `python`
blocks, and the `peergrid` commands in its `sh` blocks, run in order. A `text` block is not run.
"""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import peergrid
from peergrid.cli.main import app
from peergrid.scenarios.live.state import is_state
from peergrid.scenarios.readers.workloads import sacct

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
FILES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {path.relative_to(ROOT).as_posix(): path for path in FILES}
FIRST_TUTORIAL = "docs/start/compare-clusters.md"
# These take minutes, or need a cluster, a public log or an earlier result. They are only parsed.
NOT_RUN = re.compile(r"study|twelve-servers|--runs|--address|\.swf\.gz|results/outage")


@pytest.fixture
def live_grids(cluster, monkeypatch, tmp_path):
    """They go on the shared Ray, and none stays up after a failure."""
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    yield
    for folder in filter(is_state, tmp_path.iterdir()):
        peergrid.LiveGrid(folder).down()


def blocks(page):
    fenced = r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```'
    return re.findall(fenced, PAGES[page].read_text(encoding="utf-8"))


def commands(script):
    return [shlex.split(line, comments=True) for line in script.replace("\\\n", "").splitlines()]


@pytest.mark.parametrize("page", [name for name in PAGES if blocks(name)])
def test_the_examples_work(page, cli, cluster, write, live_grids, tmp_path):
    for _, title, text in blocks(FIRST_TUTORIAL) + blocks(page):
        if title:
            write(text, title)
    for language, title, text in blocks(page):
        if language == "python" and not title:
            exec(text, {})
        for program, *arguments in commands(text) if language == "sh" else ():
            if "sacct" in (program, *arguments[:1]):
                assert shlex.join([program, *arguments]).startswith(sacct.COMMAND)
            elif program == "peergrid" and NOT_RUN.search(shlex.join(arguments)):
                get_command(app).commands[arguments[0]].make_context("peergrid", arguments[1:])
            elif program == "peergrid":
                code, _, complaint = cli(*arguments)
                assert code == 0, complaint
    if page == FIRST_TUTORIAL:
        figures, verdict = tmp_path / "figures", (tmp_path / "verdict.txt").read_text()
        assert (figures / "figure-mean-wait-by-site.pdf").read_bytes().startswith(b"%PDF")
        assert verdict.strip() in " ".join((figures / "provenance.txt").read_text().split())


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or PAGES[page].name)
        assert target.is_file(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            anchors = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
            assert anchor in anchors, f"{file}#{anchor}"
