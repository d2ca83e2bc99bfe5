"""The Slurm executor with real shells and pilots. Slurm's commands replay the real ones."""

import os
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from peergrid.peers.live.requests import Invocation
from peergrid.peers.live.slurm import bookings, calls, pilots, shell
from peergrid.peers.live.slurm.bookings import booking_for
from peergrid.peers.live.slurm.executor import BatchExecutor
from peergrid.peers.live.slurm.slurm import Slurm
from peergrid.peers.live.slurm.workdir import Workdir
from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.outbox import Start
from peergrid.peers.records import Ending
from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import Allocation, Request
from peergrid.policies.model.timebase import DAY, HOUR, NEVER, SECOND
from peergrid.policies.scheduler.delegated import UNKNOWN_WAIT
from peergrid.policies.scheduler.need import need_of
from peergrid.scenarios.errors import InputError, RunError
from peergrid.scenarios.live.layout import config_for, layout_of
from peergrid.scenarios.live.submission import prepare
from tests.helpers import eventually, make_scenario
from tests.peers.live.archives import archive_of, opened
from tests.peers.live.slurm_answers import check_answers, saved_answers

pytestmark = pytest.mark.slow

KEY, ANSWERS = (256, 1), saved_answers()
# A command prints the answer that the test has put in a file of its name, if there is one.
REPLAY = """#!/bin/bash
cd "${0%/*}"; name=${0##*/}
[[ $* == *--test-only* ]] && name=estimate
[[ -e $name.code ]] && { cat $name.text; exit $(<$name.code); }
case $name in
    squeue) cat job-* 2>/dev/null; true ;;
    scancel)
        echo "$@" >>cancelled
        # Only pending jobs are rewritten, since a rewrite can undo a state that the test just set.
        grep -ls '|PENDING|' job-* | xargs -r sed -i 's/|PENDING|/|CANCELLED|/'; true ;;
    sbatch)
        id=$(echo "$@" >>submitted; wc -l <submitted)
        for word; do [[ $word == --chdir=* ]] && folder=${word#*=}; done
        echo "$id|PENDING|main|Resources|$folder" >new; mv new job-$id
        [[ -e lose ]] && kill -KILL 0
        echo $id ;;
esac
"""
# Like ssh, it has a shell read its arguments again, and a login that talks.
PREFIX = ["sh", "-c", '[ -e "$0/cut" ] && { echo no route >&2; exit 255; }; echo hi; eval "$*"']


class ReplayedCluster:
    def __init__(self, folder, lease=600, **keys):
        self.folder, self.tools, self.remarks = folder, folder / "bin", {}
        self.tools.mkdir()
        for name in ("sbatch", "squeue", "scancel", "scontrol"):
            (self.tools / name).write_text(REPLAY)
            (self.tools / name).chmod(0o755)
        self.answer("scontrol", "hardware"), self.answer("estimate", "estimate, idle")
        login = f"PATH={self.tools}:{os.environ['PATH']}", "CDPATH=.:/", "TMPDIR=/no/such"
        prefix = ["env", *login, *PREFIX, str(self.tools)]
        slurm = {"prefix": prefix, "workdir": str(folder / "it's $HOME"), "poll": 0.1} | keys
        sites = {"campus": {"backend": "slurm", "slurm": slurm}}
        self.scenario = make_scenario(folder, sites, {"grid.lease": lease})
        self.config = config_for(self.scenario, None, [])
        self.layout = layout_of(self.config, dict(os.environ), [])
        self.job = Job(KEY[0], 0, 0, Request(1), HOUR, terms=Terms())
        self.demand, self.endings, self.pilots, self.executor = {}, {}, [], None
        self.restart()

    def restart(self):
        if self.executor:
            self.executor.close()
        self.executor = BatchExecutor(
            self.folder, self.layout, 0, str(self.folder), self.remarks.__setitem__
        )

    def answer(self, command, saved):
        code, text = ANSWERS[saved]
        (self.tools / f"{command}.text").write_text(text)
        (self.tools / f"{command}.code").write_text(str(code))

    def tool(self, name, script):
        (self.tools / "draft").write_text(f"#!/bin/sh\n{script}\n")
        (self.tools / "draft").chmod(0o755)
        (self.tools / "draft").replace(self.tools / name)

    def lines(self, name):
        return (self.tools / name).read_text().splitlines() if (self.tools / name).exists() else []

    def until(self, look):
        def step():
            self.endings.update(self.executor.endings())
            self.executor.want(dict(self.demand))
            return look()

        return eventually(step, 30)

    def settle(self):
        """Until a survey that begins after this has been taken up."""
        before = self.executor._pilots.listings
        self.until(lambda: self.executor._pilots.listings > before + 1)

    def report(self, saved):
        """The first job gets the state and the reason of a real one."""
        (line,) = self.lines("job-1")
        state = ANSWERS[saved][1].split("|")[1:4]
        (self.tools / "next").write_text("|".join(["1", *state, line.split("|")[4]]) + "\n")
        (self.tools / "next").replace(self.tools / "job-1")

    def run_pilot(self):
        (line,), (words,) = self.lines("job-1"), self.lines("submitted")[:1]
        command = ["bash", "../pilot.sh", *words.split()[-4:]]
        self.pilots.append(subprocess.Popen(command, cwd=line.split("|")[4], process_group=0))
        self.report("RUNNING")
        return self.pilots[-1]

    def start(self, *command, limit=HOUR, grace=0, env=None, kind="stated", **keys):
        self.job = Job(
            KEY[0], 0, 0, Request(1), limit + grace, terms=Terms(overrun=grace, limit=kind)
        )
        self.demand = {need_of(self.job): 1}
        self.until(lambda: self.lines("job-1"))
        pilot = self.run_pilot()
        self.until(lambda: self.executor.batch_status().ready)
        words, keys = list(map(os.fsencode, command)), {"inputs": [], "outputs": [], **keys}
        self.invocation, self.demand = Invocation(words, env or {}, **keys), {}
        self.deadline = steady_time() + HOUR
        start = Start(0, self.job, KEY[1], Allocation(1), self.job.estimate, self.deadline)
        self.executor.start(start, self.invocation, self.layout, 0)
        return pilot

    def sleeper(self, script="exec sleep 600", **keys):
        """Returns the pilot and the command's pid."""
        pilot = self.start("sh", "-c", f'echo $$ >"$0"; {script}', self.folder / "pid", **keys)
        return pilot, int(self.until(lambda: "".join(self.lines("../pid"))))

    def finish(self, saved="COMPLETED"):
        self.until(lambda: self.pilots[0].poll() is not None)
        self.report(saved)
        return self.until(lambda: self.endings.get(KEY))

    def output(self, status):
        return opened(
            self.executor.output(KEY, self.invocation, status),
            self.executor._folders.blobs.folder.parent,
        )


@pytest.fixture
def replayed(tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SHORTEST_PAUSE", SECOND // 20)
    made = []
    yield lambda **keys: made.append(ReplayedCluster(tmp_path, **keys)) or made[-1]
    for cluster in made:
        cluster.executor.close()
        for pilot in cluster.pilots:
            with suppress(ProcessLookupError):
                os.killpg(pilot.pid, signal.SIGKILL)
            pilot.wait()


def is_dead(pid):
    with suppress(FileNotFoundError, ProcessLookupError), open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
        return ") Z " in stat.read()
    return True


def test_what_real_slurm_printed_is_understood():
    check_answers(ANSWERS)


def test_text_and_files_go_there_and_back_unchanged(replayed):
    cluster, words = replayed(), ["$HOME; touch x", "*", "a 'b\"", "", "`id`\n", "\udcff"]
    script = 'printf "%s|" "$@" "$A"; cp in* "[1].o"; mkdir d; cd d; echo >a; '
    script += "ln -s no b; ln -s . c; exit 3"
    files = {"inputs": archive_of({"in $x\udcff": b"\0data"}), "outputs": [b"[1].o", b"d*", b"no"]}
    cluster.start("sh", "-c", script, "sh", *words, env={b"A": b"$(id)'", b"a.b": b""}, **files)
    output = cluster.output(status := cluster.finish())
    assert (status.ending, status.exit_code) == (Ending.ERRED, 3)
    assert output.stdout == os.fsencode("|".join([*words, "$(id)'|"]))
    assert output.outputs == {"[1].o": b"\0data", "d": None, "d/a": b"\n"}
    assert status.remarks == [
        "d/b was not kept: No such file or directory",
        "d/c was not kept: it is a link to a folder that it is in",
        "it made no no",
    ]
    cluster.executor.clear(KEY)
    cluster.until(lambda: not list(cluster.folder.glob("it*/*/*/")))


def test_a_job_runs_on_past_its_grant_while_its_cluster_is_cut_off(replayed):
    cluster, go = replayed(lease=16), '"$0.go"'
    cluster.sleeper(f"until [ -e {go} ]; do sleep 0.1; done")
    (cluster.tools / "cut").touch()
    (until,) = cluster.folder.glob("it*/*/*/until")
    until.write_text("until=1\n")  # long past
    beats = set()
    cluster.until(lambda: beats.add(until.with_name("beat").read_text()) or len(beats) > 2)
    assert cluster.until(lambda: cluster.executor.problem) == "it waits for Slurm: no route"
    (cluster.folder / "pid.go").touch(), (cluster.tools / "cut").unlink()
    assert cluster.finish().ending is Ending.COMPLETED


def test_a_job_does_not_start_after_its_grant(replayed):
    (cluster := replayed()).start("touch", cluster.folder / "ran")
    cluster.executor.steer(KEY, deadline=steady_time())
    assert (cluster.finish().ending, (cluster.folder / "ran").exists()) == (Ending.RETURNED, False)


def test_tasks_under_srun_get_sigterm_and_their_grace(replayed, monkeypatch):
    """Like the real one, this srun kills its task when it gets SIGTERM itself."""
    cluster = replayed(lease=16)
    task = "trap 'sleep 0.3; echo saved; exit' TERM; echo $$ >$0/task; sleep 20 & wait"
    (cluster.tools / "task.sh").write_text(task)
    cluster.tool("srun", 'setsid sh -c "$(cat $1/task.sh)" $1 & trap "kill -KILL -$!" TERM; wait')
    cluster.tool("scancel", '[ "$*" = "--signal=TERM 1" ] && kill -TERM -$(cat ${0%/*}/task)')
    monkeypatch.setenv("PATH", f"{cluster.tools}:{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    cluster.sleeper(f"{cluster.tools}/srun {cluster.tools}; true", grace=10 * SECOND)
    cluster.until(lambda: cluster.lines("task"))
    cluster.executor.steer(KEY, ending=Ending.CANCELLED, most_grace=NEVER)
    assert cluster.output(cluster.finish()).stdout == b"saved\n"


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP])
def test_a_command_does_not_outlive_a_pilot_that_cannot_act(replayed, blow):
    pilot, pid = replayed(lease=4).sleeper()
    os.killpg(pilot.pid, blow)
    eventually(lambda: is_dead(pid), 20)


def test_a_time_limit_begins_with_sigterm(replayed):
    cluster = replayed(lease=16)
    cluster.sleeper("trap 'echo bye; exit' TERM; sleep 600 & wait", limit=SECOND, grace=5 * SECOND)
    assert (status := cluster.finish()).ending is Ending.TIMEOUT
    assert cluster.output(status).stdout == b"bye\n"


@pytest.mark.parametrize(
    ("saved", "ending", "reason"),
    [
        ("CANCELLED", Ending.CANCELLED, "someone cancelled it in Slurm"),
        ("TIMEOUT", Ending.TIMEOUT, "Slurm stopped it at its time limit"),
        ("PREEMPTED", Ending.PREEMPTED, "Slurm preempted it"),
        ("NODE_FAIL", Ending.LOST, "its node failed"),
        ("PENDING", Ending.PREEMPTED, "its batch job was requeued"),
    ],
)
def test_slurms_endings(replayed, saved, ending, reason):
    pilot, _ = (cluster := replayed()).sleeper()
    pilot.terminate()
    status = cluster.finish(saved)
    assert (status.ending, status.remarks) == (ending, [reason])


def test_a_job_that_ran_out_of_memory_has_failed(replayed, monkeypatch):
    """Only a cluster with control groups gives this state, so the line is not a recorded one."""
    monkeypatch.setitem(ANSWERS, "memory", [0, "1|OUT_OF_MEMORY|main|OutOfMemory|/"])
    (cluster := replayed()).start("sh", "-c", "kill -KILL $$")
    status = cluster.finish("memory")
    assert (status.ending, "out of memory" in status.remarks[0]) == (Ending.ERRED, True)


def test_a_job_on_a_failed_node_is_not_given_up_while_it_may_run(replayed):
    cluster = replayed(lease=4)
    pilot, pid = cluster.sleeper()
    os.killpg(pilot.pid, signal.SIGSTOP)
    cluster.report("NODE_FAIL")
    status = cluster.until(lambda: cluster.endings.get(KEY))
    assert (is_dead(pid), status.ending, status.is_assumed) == (True, Ending.LOST, True)


def test_a_requeued_pilot_does_not_run_its_command_again(replayed):
    (cluster := replayed()).start("sh", "-c", 'echo ran >>"$0"', cluster.folder / "log")
    cluster.until(lambda: cluster.pilots[0].poll() is not None)
    assert (cluster.run_pilot().wait(), cluster.lines("../log")) == (1, ["ran"])


def test_a_new_process_finds_a_running_job_and_can_stop_it(replayed):
    _, pid = (cluster := replayed(lease=16)).sleeper()
    cluster.restart()
    assert cluster.executor.adopt(KEY)
    cluster.settle()
    assert (is_dead(pid), cluster.endings, cluster.lines("cancelled")) == (False, {}, [])
    cluster.executor.steer(KEY, ending=Ending.CANCELLED, most_grace=NEVER)
    assert (cluster.finish().ending, len(cluster.lines("submitted"))) == (Ending.CANCELLED, 1)


def test_a_new_process_stops_a_pilot_that_was_taken_but_has_no_command_yet(replayed):
    cluster = replayed(lease=16)
    cluster.demand = {need_of(cluster.job): 1}
    cluster.until(lambda: cluster.lines("job-1"))
    cluster.run_pilot()
    next(cluster.folder.glob("it*/*/*/")).joinpath("taken").write_text("256.1\n")
    cluster.demand = {}
    cluster.restart(), cluster.executor.adopt(KEY)
    cluster.until(lambda: cluster.pilots[0].poll() is not None)
    assert cluster.endings == {}
    assert cluster.finish().ending is Ending.RETURNED


def test_a_pilot_does_not_stop_a_job_without_a_time_limit_at_its_estimate(replayed):
    (cluster := replayed()).start("sleep", "0.5", limit=SECOND // 50, kind="default")
    assert cluster.finish().ending is Ending.COMPLETED


def test_a_lost_answer_makes_no_second_job_even_across_a_restart(replayed):
    ((cluster := replayed()).tools / "lose").touch()
    cluster.demand = {need_of(cluster.job): 1}
    cluster.until(lambda: cluster.lines("job-1"))
    (cluster.tools / "job-1").rename(cluster.tools / "slow")  # the controller has yet to get to it
    cluster.settle(), cluster.restart(), cluster.settle(), cluster.settle()
    assert len(cluster.lines("submitted")) == 1


def test_only_so_many_wait_in_slurm_and_each_need_has_a_place(replayed):
    cluster = replayed(max_queued=3)
    cluster.demand = {need_of(cluster.job): 100}
    cluster.settle(), cluster.settle()
    assert len(cluster.lines("submitted")) == 3
    assert "it waits in Slurm for Resources" in cluster.remarks.values()
    cluster.demand[need_of(Job(1, 0, 0, Request(2), HOUR))] = 1
    cluster.until(lambda: cluster.lines("submitted")[3:])
    assert (cluster.lines("cancelled")[0], "per-task=2" in cluster.lines("submitted")[3]) == (
        "3",
        True,
    )


@pytest.mark.parametrize(
    ("saved", "wait"),
    [
        ("estimate, idle", 0),
        ("estimate, bad account", None),
        ("estimate, no controller", UNKNOWN_WAIT),
    ],
)
def test_estimates(replayed, saved, wait):
    (cluster := replayed(poll=0.5)).answer("estimate", saved)
    cluster.tool("date", f"echo {ANSWERS['clock'][1]}")
    cluster.until(lambda: cluster.executor.ask(need_of(cluster.job)))
    assert cluster.executor.batch_status().waits == {need_of(cluster.job): wait}


def test_a_refusal_of_the_real_job_outweighs_the_estimate(replayed):
    need = need_of((cluster := replayed()).job)
    cluster.demand = {need: 1}
    cluster.answer("sbatch", "submission, bad account")
    cluster.until(
        lambda: (
            cluster.executor.ask(need) and None in cluster.executor.batch_status().waits.values()
        )
    )
    assert "Invalid account" in cluster.remarks[f"estimate {need.name}"]


def test_a_silent_controller_is_waited_for_and_orders_still_arrive(replayed):
    cluster = replayed(lease=16)
    _, pid = cluster.sleeper()
    cluster.answer("squeue", "listing, no controller")
    assert "Unable to contact slurm controller" in cluster.until(lambda: cluster.executor.problem)
    assert not is_dead(pid)
    cluster.executor.steer(KEY, ending=Ending.CANCELLED, most_grace=NEVER)
    cluster.until(lambda: is_dead(pid))
    assert cluster.endings == {}


def test_grants_reach_a_job_after_a_restart_with_no_controller(replayed):
    (cluster := replayed()).sleeper()
    (until,) = cluster.folder.glob("it*/*/*/until")
    before = until.read_text()
    cluster.answer("squeue", "listing, no controller")
    cluster.restart(), cluster.executor.adopt(KEY)
    cluster.executor.steer(KEY, deadline=NEVER)
    cluster.until(lambda: until.read_text() != before)
    assert cluster.endings == {}


def test_an_attempt_whose_folder_is_gone_is_lost_only_once_its_job_is(replayed):
    (cluster := replayed()).sleeper()
    cluster.restart(), cluster.executor.adopt(KEY)
    next(cluster.folder.glob("it*")).rename(cluster.folder / "moved")
    cluster.until(lambda: cluster.lines("cancelled"))
    assert cluster.endings == {}
    cluster.report("CANCELLED")
    assert cluster.until(lambda: cluster.endings.get(KEY)).ending is Ending.LOST


def test_a_result_waits_while_it_cannot_be_packed(replayed):
    (cluster := replayed()).start("echo", "precious")
    cluster.until(lambda: cluster.pilots[0].poll() is not None)
    cluster.tool("tar", "echo no room >&2; exit 2")
    cluster.report("COMPLETED")
    assert "no room" in cluster.until(lambda: cluster.executor.problem)
    (cluster.tools / "tar").unlink()
    assert cluster.output(cluster.finish()).stdout == b"precious\n"


@pytest.mark.parametrize("date", ['echo warning >&2; exec /bin/date "$@"', "kill -KILL $PPID"])
def test_a_noisy_or_dying_login_does_not_halt_the_site(replayed, date):
    (cluster := replayed()).tool("date", date)
    cluster.demand = {(need := need_of(cluster.job)): 1}
    cluster.until(
        lambda: (cluster.executor.ask(need) and cluster.executor.problem) or cluster.lines("job-1")
    )
    (cluster.tools / "date").unlink()
    assert cluster.until(lambda: cluster.lines("job-1"))


def test_jobs_that_are_never_listed_are_cancelled_and_not_sent_for_ever(replayed, monkeypatch):
    monkeypatch.setattr(pilots, "LISTING_DELAY", 0)
    (cluster := replayed()).answer("squeue", "no jobs")
    cluster.demand = {(need := need_of(cluster.job)): 1}
    cluster.until(lambda: cluster.executor.batch_status().waits.get(need, 0) is None)
    assert (len(cluster.lines("submitted")), cluster.lines("cancelled")[:2]) == (3, ["1", "2"])


def test_a_submission_stays_in_doubt_while_the_cluster_is_out_of_reach(replayed, monkeypatch):
    ((cluster := replayed()).tools / "lose").touch()
    cluster.answer("scancel", "cancellation")
    cluster.demand = {need_of(cluster.job): 1}
    cluster.until(lambda: cluster.executor.problem)
    monkeypatch.setattr(pilots, "LISTING_DELAY", 0)
    cluster.settle()
    assert (len(cluster.lines("submitted")), len(list(cluster.folder.glob("it*/*/*/")))) == (1, 1)


def test_a_pilot_with_too_little_time_left_gives_its_attempt_back(replayed, monkeypatch):
    monkeypatch.setattr(bookings, "HAND_OFF", -bookings.idle_time(0) - 50 * SECOND)
    (cluster := replayed(poll=0.01)).start("touch", cluster.folder / "ran")
    status = cluster.finish()
    assert (status.ending, "ran out of time" in status.remarks[0]) == (Ending.RETURNED, True)
    assert not (cluster.folder / "ran").exists()


def test_withdrawal_cancels_all_and_leaves_no_folder(replayed):
    cluster = replayed()
    cluster.demand = {need_of(cluster.job): 2}
    cluster.until(lambda: cluster.lines("job-2"))
    (workdir := Workdir.of(cluster.layout, 0, str(cluster.folder))).withdraw()
    assert f"--name={workdir.label}" in cluster.lines("cancelled")[0]
    assert list(cluster.folder.glob("it*/*")) == []
    assert Workdir.of(cluster.layout, 0, "a copy").label != workdir.label


def test_a_prefix_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(shell, "STALL_SECONDS", 0.05)
    with pytest.raises(shell.NoReply, match="sh hangs"):
        shell.Shell(["sh", "-c", "sleep 600"], os.environ).steps("step a true")


@pytest.mark.parametrize(
    ("given", "options", "wanted"),
    [
        ({"time": "1h", "memory": "1G"}, [], "--time=63 {} --partition=main --mem=1024M"),
        ({"time": "1h"}, ["-Alab"], "--time=63 {} --partition=main -Alab"),
        ({"time": "2h"}, [], "--time=120 {} --partition=main"),
        ({"time": "1d"}, [], "--time=1443 {} --partition=long"),
        ({"time": "2h"}, ["-plong"], "--time=123 {} -plong"),
    ],
)
def test_what_is_asked_of_slurm(replayed, given, options, wanted):
    job, _, _ = prepare(["true"], given | {"cpus": 4}, [], None)
    machine, slurm = replayed().layout.grid.sites[0].machine, Slurm(options)
    booking = booking_for(need_of(job), machine, slurm, SECOND)
    wanted = wanted.format("--ntasks=1 --cpus-per-task=4 --nodes=1")
    assert slurm.estimation(booking) == f"sbatch {wanted} --test-only --wrap=true"


def test_hardware_is_learnt_and_kept_while_the_cluster_is_out_of_reach(replayed):
    machine = (cluster := replayed()).layout.grid.sites[0].machine
    assert (machine.nodes, machine.cpus) == (2, 8)
    fits = [machine.can_run(Job(0, 0, 0, Request(1), days * DAY)) for days in (2, 3)]
    assert fits == [True, False]
    (cluster.tools / "cut").touch()
    again = config_for(cluster.scenario, cluster.config, notices := [])
    assert (again.scenario, len(notices)) == (cluster.config.scenario, 1)
    with pytest.raises(RunError, match="campus: cannot ask Slurm for its nodes: no route"):
        config_for(cluster.scenario, None, [])


@pytest.mark.parametrize(
    ("site", "problem"),
    [
        ({"nodes": 1, "slurm": {}}, 'slurm goes with backend = "slurm"'),
        ({"backend": "pbs"}, "pbs"),
        ({"backend": "slurm", "slurm": {"options": ["-Mother"]}}, "SLURM_CLUSTERS"),
        ({"backend": "slurm", "slurm": {"prefix": "ssh login"}}, "prefix"),
        ({"backend": "slurm", "nodes": 4, "lend": 0.5}, "a share or a cap"),
    ],
)
def test_bad_keys_are_named(scenario, site, problem):
    with pytest.raises(InputError, match=re.escape(problem)):
        layout_of(config_for(scenario({"a": site, "b": {"nodes": 1}}), None, []), None, [])


def test_a_simulation_says_that_it_leaves_the_cluster_out(run):
    result = run({"a": {"backend": "slurm", "nodes": 1, "jobs": [(0, 1, 1)]}})
    assert any("without its cluster's other jobs" in n for n in result.summary["notices"])
    with pytest.raises(InputError, match="only a live grid asks its cluster"):
        run({"a": {"backend": "slurm"}, "b": {"nodes": 1, "jobs": [(0, 1, 1)]}})
