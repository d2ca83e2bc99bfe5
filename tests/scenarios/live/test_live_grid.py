"""Live grids of real processes: one on the shared Ray, and one on a private Ray."""

import importlib
import json
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import psutil
import pytest

import peergrid
from peergrid.peers.live.process.process_tags import tagged
from peergrid.peers.ray import channel
from peergrid.scenarios.live.layout import config_for, with_site
from peergrid.scenarios.live.state import StateFolder
from tests.helpers import eventually, make_scenario, peergrid_process

pytestmark = [pytest.mark.slow, pytest.mark.ray]

GPU_NODE = {"name": "g", "count": 1, "cpus": 2, "gpus": 2}
SITES = {
    "home": {"nodes": 0},
    "near": {"nodes": 1, "attributes": {"is": "near"}},
    "far": {"node_types": [GPU_NODE], "attributes": {"is": "far"}, "node_labels": {"zone": "b"}},
}
SETTINGS = {"grid.lease": 4, "grid.threshold": 0, "grid.interval": 1}
NEAR, FAR = {"requires": {"is": "near"}}, {"requires": {"is": "far"}}


@pytest.fixture(scope="module")
def state(cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("live") / ("a long name " * 12)
    grid = peergrid.LiveGrid(folder)
    grid.up(make_scenario(folder, SITES, SETTINGS), address=cluster.address)
    yield folder
    pids = [site["pid"] for site in grid.status()["sites"]]
    grid.down()
    eventually(lambda: not any(map(is_alive, pids)))


@pytest.fixture
def grid(state, monkeypatch):
    monkeypatch.setenv("PEERGRID_STATE", str(state))
    return peergrid.LiveGrid(state)


def is_alive(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def site(grid, name):
    return next(site for site in grid.status()["sites"] if site["name"] == name)


def sleeper(grid, flag, **options):
    """Its id and pid. Its first attempt sleeps, and any other completes."""
    script = 'test -e "$0" && exit; touch "$0"; echo $$; exec sleep 600'
    id_ = grid.submit(["sh", "-c", script, flag], **options)
    return id_, int(eventually(lambda: grid.logs(id_)[0]))


def fate(grid, id_):
    (job,) = grid.wait(id_, timeout=90)
    return job["state"], job["attempts"]


def test_a_command_and_its_files_go_to_the_winner_and_come_back(grid, cli, write, tmp_path):
    write("some data", "in.txt")
    script = 'tr a-z A-Z < in.txt > out.txt; echo "$PEERGRID_SITE $X"; echo oops >&2; exit 3'
    files = ["--input", "in.txt", "--output", "out.txt", "--env", "X=a=b"]
    code, id_, _ = cli("submit", "--site", "home", "--cpus", 2, *files, "--", "sh", "-c", script)
    id_ = id_.strip()
    assert (code, cli("wait", id_)[:2]) == (0, (0, "1 failed\n"))
    assert cli("wait", "--check", id_)[0] == 1
    job = next(job for job in json.loads(cli("status", "--json")[1])["jobs"] if job["id"] == id_)
    assert [job[key] for key in ("site", "attempts", "exit_code")] == ["far", 1, 3]
    assert cli("logs", id_) == (0, "far a=b\n", "oops\n")
    write("mine", "out.txt")
    assert cli("fetch", id_)[0] == 2
    assert cli("fetch", id_, "--to", "back")[0] == 0
    assert (tmp_path / "back/out.txt").read_text() == "SOME DATA"
    assert "exit code 3" in cli("status")[1]
    assert grid.purge("1d") == 0 < grid.purge(0)
    assert "purged" in cli("logs", id_)[2]


SNAKEFILE = """
rule all:
    input: "sum.txt"
rule part:
    output: "part {n}.txt"
    resources: runtime=3, mem_mb=900, cpus_per_task=2, gres="gpu:1"
    shell: "echo {wildcards.n} $PEERGRID_SITE $PEERGRID_CPUS $CUDA_VISIBLE_DEVICES > {output:q}"
rule sum:
    input: expand("part {n}.txt", n=[1])
    output: "sum.txt"
    shell: "cat {input:q} > {output}"
rule bad:
    output: "never"
    shell: "echo no luck >&2; false"
"""


def test_real_snakemake_runs_its_rules_on_the_grid(grid, write, tmp_path):
    write(SNAKEFILE, "Snakefile")
    plugin = Path(__file__).parents[3] / "plugins/snakemake"
    done = subprocess.run(
        [sys.executable, "-m", "snakemake", "--executor=peergrid", "-kj3", "all", "bad"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(plugin), "XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "is failed: exit code 1" in done.stderr) == (1, True), done.stderr
    assert "no luck" in done.stderr
    assert (tmp_path / "sum.txt").read_text() == "1 far 2 0\n"
    jobs = {job["name"]: job["state"] for job in grid.status()["jobs"][-3:]}
    assert jobs == {"part": "completed", "sum": "completed", "bad": "failed"}


def test_a_pipeline_takes_three_commands(grid, cli, write, tmp_path):
    write(
        "#!/bin/sh\necho $PEERGRID_TASK > part-$PEERGRID_TASK; echo $PEERGRID_TASK > same", "s.sh"
    )
    tasks = cli("submit", "--array", "1-3", "--output", "part-*", "--output", "same", "./s.sh")[
        1
    ].strip()
    last = cli("submit", "--after", tasks, "--name", "sum", "sh", "-c", "cat part-* */same")[
        1
    ].strip()
    assert cli("logs", "--follow", last)[:2] == (0, "1\n2\n3\n" * 2)
    assert [job["name"] for job in grid.status(tasks, last)["jobs"]] == ["", "", "", "sum"]
    assert cli("fetch", tasks, "--to", "all")[0] == 0
    assert sorted(path.name for path in (tmp_path / "all").rglob("*") if path.is_file()) == [
        *("part-1", "part-2", "part-3", "same", "same", "same")
    ]


def test_a_slurm_script_runs_where_it_was_submitted_with_its_own_gpus(
    grid, cli, write, monkeypatch
):
    monkeypatch.setenv("MINE", "kept")
    script = "#!/bin/sh\n#SBATCH --gres=gpu:1 -a 1-2\ntouch up-$SLURM_ARRAY_TASK_ID\n"
    script += "until test -e up-1 -a -e up-2; do sleep 0.1; done; echo $MINE $CUDA_VISIBLE_DEVICES"
    write(script, "job.sh")
    jobs = grid.wait(cli("submit", "job.sh")[1].strip(), timeout=90)
    assert sorted(grid.logs(job["id"])[0] for job in jobs) == [b"kept 0\n", b"kept 1\n"]


def test_logs_are_written_where_the_job_was_submitted_and_shown_for_a_range(grid, cli, tmp_path):
    script = "printf $PEERGRID_TASK; echo oops >&2"
    files = ["--stdout", "logs/%x-%2a.out", "--stderr", "%a.err", "--name", "fit"]
    tasks = cli("submit", "--array", "1-2", *files, "--", "sh", "-c", script)[1].strip()
    headed = "".join(f"==> {task} <==\noops\n" for task in grid.ids(tasks))
    grid.wait(tasks, timeout=90)
    assert cli("logs", tasks) == (0, "12", headed)
    names = ["logs/fit-01.out", "logs/fit-02.out", "2.err"]
    assert [(tmp_path / name).read_text() for name in names] == ["1", "2", "oops\n"]


def test_a_long_log_is_followed_in_pieces_and_each_comes_once(grid, tmp_path):
    script = 'seq 1300000; until test -e "$0"; do sleep 0.05; done; echo end'
    id_, pieces = grid.submit(["sh", "-c", script, tmp_path / "go"], **FAR), []
    for piece, _ in grid.follow(id_):
        pieces.append(piece)
        if piece.endswith(b"1300000\n"):
            (tmp_path / "go").touch()
    expected = "".join(f"{number}\n" for number in range(1, 1_300_001)).encode() + b"end\n"
    assert (b"".join(pieces) == expected, grid.logs(id_)[0] == expected) == (True, True)
    assert max(map(len, pieces)) <= 4_000_000


def test_each_task_edits_its_own_copy_of_a_large_file_from_another_site(grid, state, tmp_path):
    content = os.urandom(1001) * 65_000
    (tmp_path / "big").write_bytes(content)
    first = grid.submit(["mv", "big", "copy"], inputs=[tmp_path / "big"], **FAR)
    script = "printf x >>copy; wc -c <copy; rm copy"
    tasks = grid.submit(["sh", "-c", script], after=[first], array="1-2", **NEAR)
    grid.wait(tasks, timeout=90)
    assert [int(grid.logs(task)[0]) for task in grid.ids(tasks)] == [len(content) + 1] * 2
    assert [path.read_bytes() for path in grid.fetch(first, tmp_path / "back")] == [content]
    eventually(lambda: [grid.purge(0)] and not list(state.glob("sites/*/files/*")))


def test_an_executor_gives_values_and_errors(grid):
    with peergrid.Executor(grid, time="1m") as executor:
        failing = executor.submit(lambda: 1 / 0)
        assert list(executor.map(lambda x: x * x, range(3))) == [0, 1, 4]
        assert (endless := executor.submit(signal.pause)).cancel()
    assert isinstance(failing.exception(), ZeroDivisionError) and endless.cancelled()
    assert grid.wait()[-1]["state"] == "cancelled"


HELPER = """
class Odd(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")
def fail():
    raise Odd("this", "that")
def name():
    return __file__
"""


def test_an_executor_imports_its_callers_modules_and_keeps_an_errors_text(grid, write, monkeypatch):
    monkeypatch.syspath_prepend((path := write(HELPER, "beside.py")).parent)
    beside = importlib.import_module("beside")
    with peergrid.Executor(grid) as executor:
        assert "Odd: this and that" in str(executor.submit(beside.fail).exception())
        path.unlink()  # as at a site that does not share the disk
        assert ".zip/" in executor.submit(beside.name).result()


def test_a_parents_output_wins_over_a_stale_file_that_an_argument_names(grid, write, monkeypatch):
    monkeypatch.chdir(write("old", "data").parent)
    parent = grid.submit(["sed", "-i", "s/old/new/", "data"])
    grid.wait(child := grid.submit(["cat", "data"], after=[parent]))
    assert grid.logs(child)[0] == b"new"


def test_rays_own_settings_do_not_reach_a_job(grid):
    grid.wait(id_ := grid.submit(["env"], **NEAR))  # a site with GPUs sets one of these itself
    names = {line.partition("=")[0] for line in grid.logs(id_)[0].decode().splitlines()}
    of_ray = {"OMP_NUM_THREADS", "CUDA_VISIBLE_DEVICES"} - set(os.environ)
    assert sorted(names & {"PATH", *of_ray}) == ["PATH"]


def test_a_key_makes_one_job(grid):
    ids = [grid.submit(["true"], key=key) for key in ("k", "k", "other")]
    assert ids[0] == ids[1] != ids[2]
    grid.wait()
    assert grid.submit(["true"], key="k") == ids[0]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("submit --site nera true", "did you mean 'near'"),
        ("submit --cpus 3 true", "it needs 3 CPUs, and the most is 2"),
        ("submit --queue long true", "near: it has no queue long"),
        ("submit --cpus 0 true", "above 0"),
        ("submit --requires gpu true", "does not fit any site"),
        ("submit --time 30:00 true", "hours or minutes"),
        ("submit --time nan true", "--time"),
        ("submit --input none.txt true", "none.txt: No such file"),
        ("submit --output ../x true", "within the job's own folder"),
        ("submit --gpus 3 true", "does not fit any site"),
        ("submit --after home-999 true", "unknown job 'home-999'"),
        ("cancel", "or give --all"),
        ("wait home-999", "unknown job 'home-999'"),
        ("cancel 7", "an id is like"),
        ("logs home-1 --state nowhere", "no grid here"),
        ("join new", "needs nodes"),
        ("join new --nodes 1 --set node_labels.zone=mars", "no living Ray node"),
        ("up demo", "is up with another scenario"),
        ("up demo --state . ", "holds other files"),
        ("up demo --state new --set grid.policy=ideal", "can only be simulated"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(grid, cli, write, arguments, complaint, tmp_path):
    write("", "precious")
    before = grid.wait(), [site["pid"] for site in grid.status()["sites"]]
    code, out, err = cli(*arguments.split())
    assert (code, out) == (1 if "mars" in arguments else 2, "") and complaint in err
    assert (grid.wait(), [site["pid"] for site in grid.status()["sites"]]) == before
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]


def test_a_cancel_ends_the_process_before_it_counts(grid, cli, tmp_path):
    id_, pid = sleeper(grid, tmp_path / "ran", **NEAR)
    queued = grid.submit(["true"], **NEAR)
    assert cli("cancel", queued)[0] == cli("cancel", "--all")[0] == 0
    assert [fate(grid, job) for job in (id_, queued)] == [("cancelled", 1), ("cancelled", 0)]
    assert not is_alive(pid)


def test_a_killed_site_takes_its_jobs_along_and_comes_back(grid, tmp_path):
    again, first = sleeper(grid, tmp_path / "a", **FAR)
    once, second = sleeper(grid, tmp_path / "b", rerun=False, **FAR)
    assert grid.running_only_once() == [once]
    os.kill(old := site(grid, "far")["pid"], signal.SIGKILL)
    assert [fate(grid, id_) for id_ in (again, once)] == [("completed", 2), ("failed", 1)]
    assert not is_alive(first) and not is_alive(second) and site(grid, "far")["pid"] != old


def test_a_frozen_sites_job_ends_with_its_lease(grid, tmp_path):
    id_, pid = sleeper(grid, tmp_path / "ran", **NEAR)
    os.kill(frozen := site(grid, "near")["pid"], signal.SIGSTOP)
    try:
        eventually(lambda: not is_alive(pid))
        assert site(grid, "near")["state"] == "unreachable"
    finally:
        os.kill(frozen, signal.SIGCONT)
    assert fate(grid, id_) == ("completed", 2)


def test_a_stopped_home_is_not_shown_as_current(grid, tmp_path):
    id_, _ = sleeper(grid, tmp_path / "ran", site="near", **NEAR)
    os.kill(frozen := site(grid, "near")["pid"], signal.SIGSTOP)
    try:
        (job,) = [job for job in grid.status()["jobs"] if job["id"] == id_]
    finally:
        os.kill(frozen, signal.SIGCONT)
    assert (job["is_current"], job["reason"]) == (False, "as last saved: no answer from near")
    grid.cancel(id_)
    assert grid.wait(id_, timeout=90)[0]["is_current"]


def test_a_stopped_gateway_hangs_no_command_and_up_replaces_it(grid, state, tmp_path, monkeypatch):
    monkeypatch.setattr("peergrid.peers.live.grid.run.STUCK_SECONDS", 2)
    id_, _ = sleeper(grid, tmp_path / "ran", **NEAR)
    pid, _ = json.loads(Path(StateFolder(state).address().home, "gateway.pid").read_text())
    os.kill(pid, signal.SIGSTOP)
    try:
        assert {site["state"] for site in grid.status()["sites"]} == {"unreachable"}
        with pytest.raises(TimeoutError):
            grid.wait(id_, timeout=0)
        grid.up()
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)
    grid.cancel(id_)
    assert grid.wait(id_, timeout=90)[0]["state"] == "cancelled"


def test_a_journal_that_is_deleted_comes_back_from_its_copy(grid, state):
    grid.wait(id_ := grid.submit(["echo", "kept"], site="home"))
    old = site(grid, "home")
    shutil.rmtree(state / "sites/0")
    eventually(lambda: not is_alive(old["pid"]))
    assert grid.submit(["true"], site="home") == f"home-{int(id_[5:]) + 1}"
    assert (old["copies"], grid.logs(id_)[0]) == (1, b"kept\n")


def test_a_site_whose_node_is_lost_with_its_disk_hands_its_jobs_on(grid, state, cluster, tmp_path):
    doomed = cluster.add_node(num_cpus=1, labels={"zone": "c"}, object_store_memory=200_000_000)
    grid.join("doomed", set={"nodes": 3, "speed": 9, "node_labels.zone": "c"})
    folder = state / f"sites/{StateFolder(state).config().number('doomed')}"
    (tmp_path / "input").write_text("carried")
    running, pid = sleeper(grid, tmp_path / "ran", site="doomed", cpus=2)
    script = 'test -e "$0" || sleep 600; cat input'
    waiting = grid.submit(
        ["sh", "-c", script, tmp_path / "go"], site="doomed", inputs=[tmp_path / "input"]
    )
    eventually(lambda: site(grid, "doomed")["running"] == site(grid, "doomed")["copies"] == 2)
    shutil.rmtree(folder)
    cluster.remove_node(doomed)
    eventually(lambda: not is_alive(pid))
    (tmp_path / "go").touch()
    assert [fate(grid, id_) for id_ in (running, waiting)] == [("completed", 2)] * 2
    assert (grid.logs(waiting)[0], site(grid, "doomed")["state"]) == (b"carried", "displaced")
    grid.leave("doomed")


def test_the_others_carry_on_beside_an_emptied_journal(cluster, tmp_path):
    notices, folder = [], tmp_path / "state"
    grid = peergrid.LiveGrid(folder, notify=notices.append)
    try:
        grid.up(
            make_scenario(tmp_path, {"a": {"nodes": 1}, "b": {"nodes": 1}}, {"grid.replicas": 0}),
            address=cluster.address,
        )
        grid.wait(grid.submit(["true"], site="a"))
        grid.down()
        assert not any(log.stat().st_size for log in folder.glob("sites/*/*-wal"))
        (folder / "sites/0/journal.sqlite").write_bytes(b"")
        grid.up(address=cluster.address)
        assert notices[-1].startswith("a is not up: its journal is empty.")
        assert fate(grid, grid.submit(["true"], site="b")) == ("completed", 1)
        with pytest.raises(peergrid.RunError, match="--accept-loss a"):
            grid.submit(["true"], site="a")
        grid.down()
        grid.up(address=cluster.address, accept_loss=["a"])
        assert grid.wait(grid.submit(["true"], site="a"))[0]["id"] == "a-1000001"
    finally:
        grid.down()


def test_a_site_that_cannot_write_refuses_jobs_and_keeps_those_it_has(grid, tmp_path):
    id_, pid = sleeper(grid, tmp_path / "ran", site="near", **NEAR)
    process = psutil.Process(site(grid, "near")["pid"])
    limits = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, (1, limits[1]))
    try:
        with pytest.raises(peergrid.RunError, match="not accepted"):
            grid.submit(["true"], site="near")
        os.kill(pid, signal.SIGTERM)
        assert "cannot write its journal" in eventually(lambda: site(grid, "near")["problem"])
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, limits)
    assert grid.wait(id_, timeout=30)[0]["exit_code"] == 143


def test_sites_join_drain_and_leave_while_jobs_run(grid, cli, tmp_path):
    running, pid = sleeper(grid, tmp_path / "ran", site="near", **NEAR)
    assert cli("join", "extra", "--nodes", 3)[0] == 0
    assert grid.wait(grid.submit(["true"], cpus=3))[0]["site"] == "extra"
    assert cli("drain", "extra")[0] == 0
    own = grid.submit(["echo", "kept"], site="extra")
    assert (grid.wait(own)[0]["site"], site(grid, "extra")["state"]) == ("far", "drained")
    leaver = site(grid, "extra")["pid"]
    assert cli("leave", "extra")[0] == 0
    eventually(lambda: not is_alive(leaver))
    assert [site["name"] for site in grid.status()["sites"]] == list(SITES)
    assert cli("submit", "--site", "extra", "true")[0] == 2
    assert grid.logs(own)[0] == b"kept\n" and is_alive(pid)
    grid.cancel(running)
    assert fate(grid, running) == ("cancelled", 1)


def test_its_history_is_audited_told_reported_and_replayed(grid, cli, state, tmp_path):
    id_ = grid.submit(["sleep", "0.2"], **FAR)
    jobs = grid.wait()
    assert "The audit passed" in cli("audit", state)[1]
    assert "awarded it to far" in cli("explain", state, id_)[1]
    assert cli("report", state)[0] == 0 and (state / "report.html").exists()
    real = pl.read_csv(state / "jobs.csv")
    assert dict(real["job", "state"].rows()) == {job["id"]: job["state"] for job in jobs}
    ran = real.filter(pl.col("start").is_not_null())["job"].to_list()
    assert cli("export", state, "--format", "swf", "--out", "all.swf")[0] == 0
    for replay in (tmp_path / "all.swf", state / "scenario.resolved.toml"):
        result = peergrid.run(peergrid.load(replay, set={"grid.policy": "pool"}), engine="inline")
        assert sorted(result.jobs["job"]) == sorted(ran)
        took = result.jobs.filter(job=id_).select(pl.col("finish") - pl.col("start")).item()
        assert took == pytest.approx(jobs[-1]["finish"] - jobs[-1]["start"], abs=1e-3)


@pytest.mark.parametrize("words", [["submit", "true"], ["status"]])
def test_daily_commands_load_neither_ray_nor_polars(grid, words):
    done = peergrid_process(*words, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "peergrid.peers.live.client" in loaded
    assert not loaded & {"ray", "polars", "asyncio"}
    grid.wait()


def test_only_who_has_the_key_gets_in_and_a_copy_of_the_folder_does_not(grid, state, tmp_path):
    address = StateFolder(state).address()
    assert [stat.S_IMODE(os.lstat(f).st_mode) for f in (state, address.home)] == [0o700, 0o700]
    with pytest.raises(ConnectionError, match="knows the key"):
        channel.connect(address.socket, b"a guess")
    shutil.copytree(state, tmp_path / "copy")
    peergrid.LiveGrid(tmp_path / "copy").down()
    assert site(grid, "home")["state"] == "up"


def test_a_private_grid_that_cannot_fit_in_memory_is_refused(cli, monkeypatch, tmp_path):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=10**9))
    code, _, err = cli("up", "twelve-servers", "--state", "new")
    assert code == 2 and "12 actors need about 1.5 GB, and this machine has 1.0 GB" in err
    assert not list(tmp_path.iterdir())


def test_a_site_that_comes_back_keeps_its_edges_and_a_new_one_meets_all(scenario):
    sites = {name: {"nodes": 1} for name in "abc"}
    line = [["a", "b"], ["b", "c"]]
    config = config_for(scenario(sites, {"topology.edges": line}), None, [])

    def edges(*joining):
        return with_site(config, *joining).scenario["topology"]["edges"]

    assert edges("c", {}, []) == line
    assert edges("c", {}, ["a"]) == [*line, ["c", "a"]]
    assert edges("d", {"nodes": 1}, []) == [*line, ["d", "a"], ["d", "b"], ["d", "c"]]


def test_a_private_grid_stays_on_loopback_leaves_nothing_and_carries_on(tmp_path):
    (tmp_path / "peers.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "mine.py").write_text(
        "import peergrid\nclass Broken(peergrid.Policy):\n"
        "    def ask(self, job, home): return 1 / (2 - job.cpus) and []"
    )
    (tmp_path / "g.toml").write_text('[[site]]\nname = "a"\nnodes = 2')
    (tmp_path / "home").mkdir()
    environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
    path = [str(Path(peergrid.__file__).parents[1]), *os.getenv("PYTHONPATH", "").split(os.pathsep)]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    grid = peergrid.LiveGrid(tmp_path / ".peergrid")

    def command(*arguments):
        done = peergrid_process(*arguments, cwd=tmp_path, env=environment)
        assert done.returncode == 0, done.stderr

    def processes_on_loopback():
        family = tagged(f"{StateFolder(tmp_path / '.peergrid').address().run}/")
        ends = []
        for process in family:
            with suppress(psutil.NoSuchProcess):
                ends += [e for s in process.net_connections() for e in (s.laddr, s.raddr) if e]
        assert ends and all(ip_address(e.ip.removeprefix("::ffff:")).is_loopback for e in ends)
        return family

    def kill(name):
        family = processes_on_loopback()
        next(process for process in family if process.name() == name).kill()
        return family

    try:
        command("up", "g.toml", "--set", "grid.policy=mine.py:Broken")
        address = StateFolder(tmp_path / ".peergrid").address()
        interrupted, _ = sleeper(grid, tmp_path / "ran first")
        family = kill("raylet")
        shown = grid.submit(["env"])
        grid.wait(shown)
        assert fate(grid, interrupted) == ("completed", 2)
        assert sum(is_alive(process.pid) for process in family) == 1  # the guard
        assert f"HOME={tmp_path}/home\n".encode() in (seen := grid.logs(shown)[0])
        assert b"RAY_" not in seen and b"_NUM_THREADS" not in seen
        running, pid = sleeper(grid, tmp_path / "ran")
        stuck = grid.submit(["true"], cpus=2)
        with pytest.raises(peergrid.RunError, match=f"mine.py:Broken, on job {stuck},"):
            grid.wait()
        family = processes_on_loopback()
        assert {pid, site(grid, "a")["pid"]} <= {process.pid for process in family}
        command("down")
        assert not any(is_alive(process.pid) for process in family)
        assert not os.path.lexists(address.home) and not list((tmp_path / "home").iterdir())
        assert [job["state"] for job in grid.status()["jobs"]] == ["completed"] * 2 + ["queued"] * 2
        command("up", "g.toml", "--set", "grid.policy=pool", "--set", "grid.max_replans=0")
        assert [fate(grid, id_) for id_ in (running, stuck)] == [("completed", 2), ("completed", 1)]
        command("join", "b", "--nodes", "1")
        grid.drain("b")
        pid = site(grid, "a")["pid"]
        family = kill("gcs_server")
        eventually(lambda: not is_alive(pid))
        assert [site["state"] for site in grid.status()["sites"]] == ["up", "drained"]
        assert fate(grid, grid.submit(["true"])) == ("completed", 1)
        address = StateFolder(tmp_path / ".peergrid").address()
        family |= kill("raylet")
    finally:
        command("down")
    assert not (tagged(f"{address.run}/") or any(is_alive(process.pid) for process in family))
    assert not os.path.lexists(address.home)
    command("audit", ".peergrid")
