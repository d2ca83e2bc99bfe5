"""`peergrid report --figures`."""

import csv
import hashlib
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from defusedxml import ElementTree

import peergrid
from peergrid.scenarios.report.page.writing import report_content
from peergrid.scenarios.report.paper import writing
from peergrid.scenarios.report.paper.drawing import render
from peergrid.scenarios.report.paper.names import file_stems
from peergrid.scenarios.report.paper.placing import place
from tests.helpers import job

pytestmark = pytest.mark.slow

NAME = "=../$x$ <b>_北"


@pytest.fixture
def stored(tmp_path):
    """What the release wrote."""
    with tarfile.open(Path(__file__).parents[2] / "compatibility/stored-87a2f36.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def words_in(svg):
    return {"".join(text.itertext()) for text in ElementTree.parse(svg).findall(".//{*}text")}


def test_a_run_gives_its_figures_tables_and_provenance(cli, scenario, tmp_path):
    jobs = [job(0, 600, wait=0), job(0, 600, wait=6000)]
    peergrid.run(scenario({NAME: {"nodes": 1, "jobs": jobs}}), engine="inline", out="out")
    code, _, said = cli("report", "out", "--figures", "new/figures")
    folder = tmp_path / "new/figures"
    assert code == 0
    assert "figure-mean-wait-by-site.pdf" in said.partition("the font lacks some letters of")[2]
    shown, files = report_content(tmp_path / "out"), contents(folder)
    views = sum(len(figure.views) for figure in shown.paper_figures)
    assert len(files) == 2 * views + 2 * len(shown.tables) + 1
    assert all(re.fullmatch(r"[a-z0-9-]+\.(svg|pdf|csv|tex|txt)", name) for name in files)
    assert files["figure-mean-wait-by-site.pdf"].startswith(b"%PDF")
    expected = {"Mean wait by site", "mean wait (minutes)", "recorded in the log", NAME}
    assert expected <= words_in(folder / "figure-mean-wait-by-site.svg")
    (row,) = csv.DictReader(files["table-sites.csv"].decode().splitlines())
    assert (row["Site"], float(row["Mean wait (s)"])) == (f"'{NAME}", 300)
    about, log = files["provenance.txt"].decode(), tmp_path / "site-0.csv"
    assert f"{hashlib.sha256(log.read_bytes()).hexdigest()}  {log}" in about
    assert "cannot be trusted" in about and "peergrid run scenario.resolved.toml" in about

    program = "import peergrid; peergrid.report('out', figures='again')"
    other = os.environ | {"PYTHONHASHSEED": "7", "POLARS_MAX_THREADS": "3"}
    subprocess.run([sys.executable, "-c", program], env=other, check=True)
    assert contents(tmp_path / "again") == files


def test_every_kind_of_figure_in_a_report_can_be_drawn(tmp_path, scenario):
    jobs = [job(at, 900, wait=60, vo="a", user=f"u{n}") for at in (0, 3e6) for n in range(3)]
    sites = {
        "a": {"nodes": 1, "jobs": jobs, "shares": "a=50"},
        "b": {"node_types": [{"name": "g", "gpus": 1}], "jobs": [job(0, 60, gpus=1)]},
    }
    fault = {"kind": "kill", "site": "a", "at": 100, "duration": 300}
    peergrid.run(scenario(sites, {"fault": [fault]}), engine="inline", out=tmp_path / "out")
    figures = report_content(tmp_path / "out").paper_figures
    assert len(figures) >= 12 and "Topology" in [figure.title for figure in figures]
    for figure in figures:
        svg = ElementTree.fromstring(render(figure.spec).by_format["svg"])
        layers = [g for g in svg.findall(".//{*}g") if "role-mark" in g.get("class", "")]
        assert any(map(len, layers)), figure.title
    assert len({figure.name for figure in figures}) == len(figures)


@pytest.mark.parametrize(
    ("result", "figure"), [("result", "figure-gantt-*.svg"), ("sweep", "figure-*mean-wait*.svg")]
)
def test_the_releases_results_are_written_up_to_the_bound(stored, monkeypatch, result, figure):
    monkeypatch.setattr(writing, "MOST_VIEWS", 1)
    notices, folder = [], stored / "figures"
    page = peergrid.report(stored / result, figures=folder, notify=notices.append)
    assert page == stored / result / "report.html"
    assert any("views: the first 1 are written" in notice for notice in notices)
    assert any(re.search(r"\((minutes|hours)\)", w) for w in words_in(next(folder.glob(figure))))
    assert list(folder.glob("table-*.csv")) and list(folder.glob("table-*.tex"))
    about = (folder / "provenance.txt").read_text()
    assert "not recorded" in about and "peergrid 0.1.0, ray" in about


def test_names_are_plain_distinct_and_keep_to_their_titles():
    titles = ["g: A", "g: a", "g: ../a", "g: " + "x" * 300, "g: " + "x" * 301, "g: 北", "g: b"]
    stems = file_stems(titles)
    assert len(set(stems)) == len(titles) and stems[-1] == "g-b"
    assert all(re.fullmatch(r"g[a-z0-9-]{1,100}", stem) for stem in stems)
    assert file_stems(titles[::-1]) == stems[::-1]
    assert len(set(file_stems(["g: all sites"] * 2))) == 2


def test_only_its_own_unchanged_files_are_replaced(tmp_path, write):
    write("mine", "paper.tex")
    place({"a.svg": b"1", "b.svg": b"1"}, "", tmp_path)
    assert place({"a.svg": b"2"}, "", tmp_path) == ["b.svg"]
    assert place({"a.svg": b"2", "b.svg": b"3"}, "", tmp_path) == []
    before = contents(tmp_path)
    assert [before[name] for name in ("a.svg", "b.svg", "paper.tex")] == [b"2", b"3", b"mine"]
    for name in ("b.svg", "provenance.txt"):
        before[name] = write("edited", name).read_bytes()
        with pytest.raises(peergrid.InputError, match=f"its {name} is not as peergrid wrote it"):
            place({"a.svg": b"4", "b.svg": b"4"}, "", tmp_path)
        assert contents(tmp_path) == before


def test_a_full_disk_loses_nothing(tmp_path, monkeypatch):
    place({"a.svg": b"1"}, "", tmp_path)
    before, write_bytes = contents(tmp_path), Path.write_bytes

    def until_full(path, content):
        if path.name == "b.svg":
            raise OSError("No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(peergrid.RunError, match="cannot write"):
        place({"a.svg": b"2", "b.svg": b"2"}, "", tmp_path)
    assert contents(tmp_path) == before


def test_bad_folders_are_one_line(cli, stored):
    code, _, said = cli("report", "result", "--figures", "status.json/x")
    assert code == 2 and re.fullmatch(r"error: --figures status.json/x: .* name a folder\n", said)
    assert cli("report", "nowhere", "--figures", "x")[0] == 2 and not Path("x").exists()


def test_a_plain_report_neither_draws_nor_bundles(stored):
    """The build has bundled the page's JavaScript."""
    program = "import sys, peergrid; peergrid.report('sweep'); print('vl_convert' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=stored) == b"False\n"
