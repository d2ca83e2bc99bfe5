"""A result records its inputs and versions, and a repeat of it says which have changed."""

import gzip
import hashlib
import json
import os
import shlex
from pathlib import Path

import pytest

import peergrid
from peergrid.scenarios.results.provenance import digest_inputs, provenance
from peergrid.scenarios.running import Options, prepare

JOBS = "submit,runtime,cpus\n0,100,2\n0,100,2\n1,50,1\n"
FILES = {
    "a.csv.gz": gzip.compress(JOBS.encode()),
    "b.csv": "\ufeff" + JOBS.replace("\n", "\r\n"),
    "slurm.conf": "Include nodes/*.conf\nPartitionName=all Nodes=ALL Default=YES\n",
    "nodes/one.conf": "NodeName=n1 CPUs=2\n",
    "links.gml": 'graph [ node [ id 0 label "a" ] node [ id 1 label "b" ]\n'
    "edge [ source 0 target 1 ] ]",
    "mine.py": "import peergrid\nfrom helper import LIMIT\n\nclass Mine(peergrid.Policy):\n"
    "    def unused(self):\n        from tools.late import x\n",
    "helper.py": "LIMIT = 3\n",
    "tools/late.py": "from . import sibling\nx = 1\n",
    "tools/sibling.py": "",
    "grid.toml": """
grid = { policy = "mine.py:Mine", threshold = 0 }
topology = { file = "links.gml" }
site = [
    { name = "a", workload = "a.csv.gz", hardware = "slurm.conf" },
    { name = "b", workload = "b.csv", nodes = 8 },
]
""",
}


@pytest.fixture
def inputs(tmp_path, write):
    folder = tmp_path / "my $files"
    for name, content in {**FILES, "unused.py": ""}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write(content, folder / name)
    return folder


@pytest.fixture
def result(cli, inputs, tmp_path):
    options = ["--engine", "inline", "--no-report", "--out", "out"]
    code, _, said = cli("run", "my $files/grid.toml", *options)
    assert code == 0, said
    return tmp_path / "out"


def about(result):
    return json.loads((result / "summary.json").read_text())["run"]


def again(cli, result):
    options = ["--engine", "inline", "--no-report", "--out", "again"]
    code, _, said = cli("run", result / "scenario.resolved.toml", *options)
    assert code == 0
    return said


def append(path, words):
    path.write_bytes(path.read_bytes() + words.encode())


def test_every_input_has_the_digest_of_its_bytes_on_disk(inputs, result):
    run = about(result)
    assert {one["file"]: one["sha256"] for one in run["inputs"]} == {
        str(inputs / name): hashlib.sha256((inputs / name).read_bytes()).hexdigest()
        for name in FILES
    }
    kinds = {Path(one["file"]).name: one["kind"] for one in run["inputs"]}
    assert [kinds[name] for name in ("grid.toml", "one.conf", "late.py")] == [
        "scenario",
        "hardware",
        "code",
    ]
    assert {"python", "peergrid", "numpy", "polars", "networkx"} <= set(run["versions"])


def test_agreements_and_watched_files_are_inputs(write):
    changes = {"site.a.agreement": str(write("<a/>", "a.xml")), "watch": [str(write("1", "w.txt"))]}
    found = digest_inputs(peergrid.load(write(JOBS, "a.csv"), set=changes))
    assert [one["kind"] for one in found] == ["workload", "agreement", "watch"]


def test_an_installed_policy_is_an_input(tmp_path, write, monkeypatch):
    (tmp_path / "lab-1.dist-info").mkdir()
    write("Name: lab\nVersion: 1\n", "lab-1.dist-info/METADATA")
    write("[peergrid.orders]\nlab = lab_order:key\n", "lab-1.dist-info/entry_points.txt")
    code = write("import a_library\n", "lab_order.py")
    write("", "a_library.py")
    monkeypatch.syspath_prepend(tmp_path)
    found = digest_inputs(peergrid.load("demo", set={"scheduler.order": "lab"}))
    assert [one["file"] for one in found] == [str(code)]


def test_the_command_repeats_a_run_with_its_seed_and_settings(cli, tmp_path, monkeypatch):
    options = ["--seed", 7, "--set", "workload.until=6h", "--set", "grid.policy=pool"]
    cli("run", "demo", *options, "--engine", "inline", "--no-report", "--out", "a b")
    monkeypatch.chdir(tmp_path / "a b")
    program, *words = shlex.split(about(Path())["repeat"])
    assert (program, cli(*words)[0]) == ("peergrid", 0)
    assert Path("repeated/jobs.csv").read_bytes() == Path("jobs.csv").read_bytes()


def test_repeating_names_the_inputs_that_changed_and_no_others(cli, inputs, result):
    append(inputs / "grid.toml", "# This no longer matters.\n")
    assert "changed" not in again(cli, result)
    assert Path("again/jobs.csv").read_bytes() == (result / "jobs.csv").read_bytes()
    append(inputs / "helper.py", "LIMIT = 4\n")
    (inputs / "nodes/two.conf").write_text("NodeName=n2 CPUs=2\n")
    notice = f"since the result was made: {inputs}/helper.py, {inputs}/nodes/two.conf\n"
    assert notice in again(cli, result)
    assert "helper.py" in Path("again/summary.json").read_text().partition('"notices"')[2][:900]


def test_repeating_names_other_versions(cli, result):
    summary = json.loads((result / "summary.json").read_text())
    summary["run"]["versions"]["numpy"] = "0.1"
    (result / "summary.json").write_text(json.dumps(summary))
    assert "other versions: numpy 0.1 (now " in again(cli, result)


@pytest.mark.parametrize(
    ("name", "more", "is_compared"),
    [
        ("nodes/one.conf", "NodeName=n2 CPUs=2\n", False),
        ("b.csv", "5,5,1\r\n", False),
        ("b.csv", "\r\n", True),
        ("helper.py", "LIMIT = 4\n", True),
    ],
)
def test_a_late_comparison_names_what_changed(cli, inputs, result, name, more, is_compared):
    append(inputs / name, more)
    code, _, said = cli("report", result)
    assert code == 0 and f"changed since the result was made: {inputs / name}\n" in said
    page = (result / "report.html").read_text()
    assert ("no comparison with local" in page) == ("no comparison" in said) == (not is_compared)
    assert is_compared or f"since the run: {inputs / name}" in page


def test_a_file_that_was_saved_during_the_run_has_no_digest(write):
    old, new = write(JOBS, "a.csv"), write(JOBS, "b.csv")
    os.utime(old, (1e9, 1e9))
    setup = prepare(peergrid.load(old, new), Options("inline"))
    digests = [one["sha256"] for one in provenance(setup, "inline", seconds=600)["inputs"]]
    assert digests == [hashlib.sha256(JOBS.encode()).hexdigest(), None]
