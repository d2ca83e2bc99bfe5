"""Live grids on two real Slurm clusters. Jobs log their own starts, so no check rests on ours."""

import os
import signal
import statistics
import time
from collections import Counter
from contextlib import contextmanager
from random import Random

import pytest

import peergrid
from peergrid.scenarios.live.history import LiveHistory
from tests.helpers import eventually, make_scenario
from tests.slurm.clusters import CPUS, NODES, give

OPEN = ("queued", "running")


def site_of(cluster, prefix=None, **keys):
    slurm = {"prefix": prefix or cluster.ssh, "workdir": f"{cluster.folder}/my 'work'", "poll": 2}
    return {"backend": "slurm", "slurm": slurm | keys}


@contextmanager
def grid_of(slurm, folder, sites, changes=None):
    grid = peergrid.LiveGrid(folder / "state", notify=print)
    grid.up(make_scenario(folder, sites, changes or {}))
    try:
        yield grid
    finally:
        grid.down()
    assert (slurm.busy.ours(), slurm.free.ours()) == ([], [])
    assert LiveHistory(folder / "state").result.summary["violations"] == []


@pytest.fixture
def shared(slurm, tmp_path):
    (folder := slurm.top / tmp_path.name).mkdir()
    return give(folder)


def job_of(grid, id_):
    return grid.status(id_)["jobs"][0]


def kill_site(grid, name):
    pid = next(site["pid"] for site in grid.status()["sites"] if site["name"] == name)
    os.kill(pid, signal.SIGKILL)


def sleeper(grid, log, **options):
    """Its id and Slurm's. Its first attempt sleeps, and any other completes."""
    script = 'echo $SLURM_JOB_ID >>"$0"; [ $(wc -l <"$0") = 1 ] || exit 0; echo up; exec sleep 600'
    id_ = grid.submit(["sh", "-c", script, log], time="15m", **options)
    return id_, eventually(lambda: log.exists() and log.read_text().strip(), every=0.2)


def fate(grid, id_):
    (job,) = grid.wait(id_, timeout=120)
    return job["state"], job["attempts"], job["reason"] or ""


def test_commands_files_endings_and_refusals(slurm, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    free, words = slurm.free, ["$HOME; touch x", "*", "a 'b\"", "", "`id`\n", os.fsdecode(b"\xff")]
    with grid_of(slurm, tmp_path, {"free": site_of(free)}) as grid:
        assert grid.status()["sites"][0]["cpus"] == NODES * CPUS
        (tmp_path / "in $x.txt").write_text("data")
        (tmp_path / "job.sh").write_text("#!/bin/sh\n#SBATCH -N2 -n4\nsrun echo task\n")
        script = (
            'printf "%s|" "$@" "$A"; cat in* | tr a-z A-Z >"out \'1.txt"; echo oops >&2; exit 3'
        )
        files = {"inputs": ["in $x.txt"], "outputs": ["out*"], "env": {"A": "$(id)", "a.b": "c"}}
        text = grid.submit(["sh", "-c", script, "sh", *words], **files)
        after = grid.submit(
            ["cat", "f"], after=grid.submit(["sh", "-c", "echo 1 >f"], outputs=["f"])
        )
        tasks = grid.submit(["./job.sh"], inputs=["in $x.txt"])
        there = grid.submit(["sh", "-c", "pwd >made"], chdir=shared, outputs=["made", "no"])
        slow = grid.submit(["sleep", "600"], time="2s")
        long = grid.submit(["sh", "-c", "echo $SLURM_JOB_PARTITION"], time="1d")
        wide, lost = grid.submit(["true"], cpus=CPUS + 1), grid.submit(["true"], queue="nowhere")
        with pytest.raises(peergrid.InputError, match="does not fit"):
            grid.submit(["true"], queue="urgent", time="1h")
        assert fate(grid, text) == ("failed", 1, "exit code 3")
        assert grid.logs(text) == (os.fsencode("|".join([*words, "$(id)|"])), b"oops\n")
        assert [path.read_text() for path in grid.fetch(text, "back")] == ["DATA"]
        assert (fate(grid, after)[0], grid.logs(after)[0]) == ("completed", b"1\n")
        assert (fate(grid, tasks)[0], grid.logs(tasks)[0]) == ("completed", b"task\n" * 4)
        assert fate(grid, there) == ("failed", 1, "it made no no")
        assert (shared / "made").read_text() == f"{shared}\n"
        assert fate(grid, slow)[0] == "timeout"
        assert (fate(grid, long)[0], grid.logs(long)[0]) == ("completed", b"long\n")
        for id_, cause in (
            (wide, "CPU count per node"),
            (lost, "nvalid partition"),
        ):
            assert fate(grid, id_)[0] == "rejected"
            assert cause in fate(grid, id_)[2]

        id_, theirs = sleeper(grid, shared / "scancel")
        assert eventually(lambda: grid.logs(id_)[0]) == b"up\n"
        free.run("scancel", theirs)
        assert fate(grid, id_) == ("cancelled", 1, "someone cancelled it in Slurm")
        id_, _ = sleeper(grid, shared / "cancel")
        grid.cancel(id_)
        assert fate(grid, id_) == ("cancelled", 1, "")

        id_, theirs = sleeper(grid, shared / "requeue")
        free.run("scontrol", "update", f"JobId={theirs}", "Requeue=1")
        free.run("scontrol", "requeue", theirs)
        assert fate(grid, id_) == ("completed", 2, "earlier, at free: its batch job was requeued")
        id_, _ = sleeper(grid, shared / "preempt")
        free.fill(3, partition="urgent")
        assert fate(grid, id_) == ("completed", 2, "earlier, at free: Slurm preempted it")
        id_, theirs = sleeper(grid, shared / "node", rerun=False)
        node = free.run("squeue", "--noheader", "--format=%N", f"--jobs={theirs}")
        free.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
        assert fate(grid, id_)[:2] == ("failed", 1)
        assert "at free: its node failed" in fate(grid, id_)[2]

        id_, _ = sleeper(grid, shared / "down")
        grid.down()
        assert free.ours() == []
        assert list(free.folder.glob("my*/*")) == []
        grid.up()
        assert fate(grid, id_)[:2] == ("completed", 2)


def test_a_script_gets_its_lines_a_login_and_its_grace(slurm, shared, monkeypatch):
    monkeypatch.chdir(shared)
    monkeypatch.setenv("A_SECRET", "kept here")
    (shared / "asks.sh").write_text(
        "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=3 --mem=0 -p main\n"
        'echo "$SLURM_TASKS_PER_NODE $SLURM_JOB_PARTITION [$A_SECRET] [$NAMED]"\n'
    )
    (shared / "saves.sh").write_text(
        "#!/bin/bash\n#SBATCH -n2\n"
        "srun bash -c 'trap \"sleep 1; touch saved-$SLURM_PROCID; exit\" TERM; sleep 600 & wait'\n"
    )
    with grid_of(slurm, shared, {"free": site_of(slurm.free)}) as grid:
        asks = grid.submit(["./asks.sh"], env={"NAMED": "sent"})
        saves = grid.submit(["./saves.sh"], time="6s", grace="10s")
        assert (fate(grid, asks)[0], grid.logs(asks)[0]) == ("completed", b"3(x2) main [] [sent]\n")
        assert fate(grid, saves)[0] == "timeout"
    assert sorted(path.name for path in shared.glob("saved-*")) == ["saved-0", "saved-1"]


def test_a_bad_account_sends_the_job_elsewhere(slurm, tmp_path):
    sites = {"busy": site_of(slurm.busy, options=["--account=broke"])}
    with grid_of(slurm, tmp_path, sites) as grid:
        state, _, reason = fate(grid, grid.submit(["true"], time="1m"))
        assert (state, "at busy: Slurm refuses it" in reason) == ("rejected", True), reason
        keys = {"backend": "slurm", "slurm.prefix": slurm.free.direct, "slurm.poll": 2}
        grid.join("free", set=keys)
        assert grid.wait(grid.submit(["true"], time="1m"), timeout=60)[0]["site"] == "free"


def test_a_job_outlives_its_sites_restart_and_a_lost_connection(slurm, shared, tmp_path):
    free, lease = slurm.free, 30
    sites = {"home": {"nodes": 0}, "free": site_of(free)}
    with grid_of(slurm, tmp_path, sites, {"grid.lease": lease}) as grid:
        log = shared / "beats"
        script = 'echo start >>"$0"; until [ -e "$0.done" ]; do sleep 0.2; done'
        id_ = grid.submit(["sh", "-c", script, log], time="15m")
        eventually(log.exists)
        kill_site(grid, "free")
        time.sleep(lease + 5)
        assert (log.read_text(), job_of(grid, id_)["state"]) == ("start\n", "running")
        free.cut_ssh()
        time.sleep(lease + 10)
        assert free.ours()
        assert "it waits for Slurm: ssh" in grid.status()["sites"][1]["problem"]
        log.with_suffix(".done").touch()
        free.start_sshd()
        assert (fate(grid, id_)[:2], log.read_text()) == (("completed", 1), "start\n")


def test_a_refused_login_is_tried_once_until_the_site_is_resumed(slurm, tmp_path):
    tries, key = tmp_path / "tries", slurm.top / "user_key.pub"
    prefix = ["sh", "-c", 'echo >>"$0"; exec "$@"', str(tries), *slurm.free.ssh]
    with grid_of(slurm, tmp_path, {"free": site_of(slurm.free, prefix)}) as grid:
        assert fate(grid, grid.submit(["true"], time="1m"))[0] == "completed"
        hidden = key.rename(key.with_suffix(".hidden"))
        try:
            id_ = grid.submit(["true"], time="1m")
            eventually(lambda: "resume free" in (grid.status()["sites"][0]["problem"] or ""))
            so_far = tries.read_text()
            time.sleep(6)
            assert tries.read_text() == so_far
        finally:
            hidden.rename(key)
            grid.resume("free")
        assert fate(grid, id_)[:2] == ("completed", 1)


def test_a_lost_answer_makes_no_second_job(slurm, shared, tmp_path):
    (tools := shared / "bin").mkdir()
    (tools / "sbatch").write_text(
        f"""#!/bin/bash
        [[ $* == *--test-only* ]] && exec /usr/bin/sbatch "$@"
        /usr/bin/sbatch "$@" >>{shared}/ids; kill -KILL 0"""
    )
    (tools / "sbatch").chmod(0o755)
    prefix = [*slurm.free.direct, "env", f"PATH={tools}:/usr/bin:/bin"]
    with grid_of(slurm, tmp_path, {"free": site_of(slurm.free, prefix)}) as grid:
        assert fate(grid, grid.submit(["true"], time="1m"))[:2] == ("completed", 1)
    assert len((shared / "ids").read_text().split()) == 1


def test_a_hundred_jobs_run_once_each_through_kills_a_restart_and_a_cut(slurm, shared, tmp_path):
    busy, free, random, others = slurm.busy, slurm.free, Random(1), 200
    script = 'echo "$PEERGRID_TASK $PEERGRID_SITE $(date +%s.%N)" >>"$0"; sleep 2'

    def waits(name, sites, trouble):
        (folder := tmp_path / name).mkdir()
        with grid_of(slurm, folder, sites) as grid:
            busy.fill(others)
            began = time.time()
            ids = grid.submit(["sh", "-c", script, shared / name], array="1-100", time="1m")
            trouble(grid)
            assert {job["state"] for job in grid.wait(ids, timeout=600)} == {"completed"}
        starts = [line.split() for line in (shared / name).read_text().splitlines()]
        assert sorted(int(task) for task, _, _ in starts) == list(range(1, 101))
        where, wait = (
            Counter(s[1] for s in starts),
            statistics.mean(float(s[2]) - began for s in starts),
        )
        print(f"\n{name}: {dict(where)}, with a mean wait of {wait:.0f} s")
        busy.empty()
        return where, wait

    def trouble(grid):
        for name in ("free", "busy", "free", "busy"):
            time.sleep(random.uniform(4, 8))
            kill_site(grid, name)
        free.stop_controller()
        time.sleep(5)
        free.start_controller()
        time.sleep(8)
        free.cut_ssh()
        time.sleep(5)
        free.start_sshd()
        assert any(job["state"] in OPEN for job in grid.status()["jobs"])

    where, shared_wait = waits("both", {"busy": site_of(busy), "free": site_of(free)}, trouble)
    assert where["free"] > 50
    assert shared_wait < waits("home", {"busy": site_of(busy)}, lambda grid: None)[1]
