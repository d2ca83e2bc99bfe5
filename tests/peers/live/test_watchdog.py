"""Real commands under a real watchdog, with no Ray."""

import errno
import os
import secrets
import signal
import sys
from contextlib import closing
from types import SimpleNamespace

import psutil
import pytest

from peergrid.peers.live.files.attempt_folders import attempt_name
from peergrid.peers.live.process.process_tags import VARIABLE, tagged
from peergrid.peers.live.process.processes import Devices, Processes
from peergrid.peers.live.process.spawning import spawn
from peergrid.peers.live.process.watchdog import Attempt, Launch
from peergrid.peers.live.requests import Invocation
from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.outbox import Start
from peergrid.peers.records import Ending
from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.machine import Machine
from peergrid.policies.model.resources import Allocation, Request
from peergrid.policies.model.timebase import FULL_RATE, HOUR, MILLISECOND, NEVER, SECOND
from tests.helpers import eventually
from tests.peers.live.archives import archive_of, opened

pytestmark = pytest.mark.slow

KEY = (256, 1)
SITES = [SimpleNamespace(machine=Machine(1), batch_system=None)]
GRID = SimpleNamespace(names=["a"], sites=SITES, settings=SimpleNamespace(lease=16 * SECOND))
LAYOUT = SimpleNamespace(environment=None, epoch=0, grid=GRID, is_on_a_cluster=False, sites=[0])
ESCAPE = "import os, time\nif not os.fork(): os.setsid(); print(1, flush=True); time.sleep(600)"


class Bench:
    def __init__(self, folder):
        self.folder, self.tag = folder, f"{secrets.token_hex(8)}/0/"
        self.executor = Processes(folder, self.tag)
        self.executor.open()

    def start(self, *command, limit=HOUR, deadline=NEVER, grace=0, memory=0, kind="stated", **keys):
        keys = {"environment": {}, "inputs": [], "outputs": [], **keys}
        self.invocation = Invocation(list(map(os.fsencode, command)), **keys)
        job = Job(
            KEY[0], 0, 0, Request(1, memory), limit + grace, terms=Terms(overrun=grace, limit=kind)
        )
        start = Start(0, job, KEY[1], Allocation(1), job.estimate, deadline)
        self.executor.start(start, self.invocation, LAYOUT, 0)

    def finish(self):
        assert self.executor._files.is_busy or self.executor.watchdog.poll(60)
        ((_, exit_status),) = eventually(lambda: list(self.executor.endings(wait=True)), 60)
        assert not self.processes()
        return exit_status, opened(
            self.executor.output(KEY, self.invocation, exit_status), self.folder
        )

    def processes(self):
        return tagged(f"{self.tag}{KEY[0]}.")


@pytest.fixture
def bench(tmp_path):
    yield (bench := Bench(tmp_path))
    bench.executor.close()


def test_an_attempt_whose_script_cannot_be_written_keeps_no_cpus_or_gpus(bench):
    (folder := bench.folder / "attempts" / attempt_name(KEY)).mkdir(parents=True)
    (folder / "script").touch()  # in the way of its copy, which then fails as on a full disk
    with pytest.raises(FileExistsError):
        bench.start("job.sh", script=b"#!/bin/sh")
    assert not bench.executor._devices._taken


def test_arguments_reach_the_command_as_they_are(bench):
    words = ["$HOME; touch x", "*", "a b", "", "`id`", os.fsdecode(b"\xff")]
    bench.start("printf", "%s|", *words)
    exit_status, output = bench.finish()
    assert (exit_status.ending, exit_status.exit_code) == (Ending.COMPLETED, 0)
    assert output.stdout == b"$HOME; touch x|*|a b||`id`|\xff|"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["sh", "-c", "exit 3"], 3),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such"], 127),
        (["."], 126),
    ],
)
def test_exit_codes_are_those_of_a_shell(bench, command, code):
    bench.start(*command)
    exit_status, _ = bench.finish()
    assert (exit_status.ending, exit_status.exit_code) == (Ending.ERRED, code)


@pytest.mark.parametrize(
    ("command", "remarks"),
    [
        (["no-such"], ["cannot run no-such: No such file or directory"]),
        (["/"], ["cannot run /: Permission denied"]),
        (["sh", "-c", "exit 127"], []),
    ],
)
def test_only_a_command_that_could_not_start_is_said_not_to_have(bench, command, remarks):
    bench.start(*command)
    assert bench.finish()[0].remarks == remarks


@pytest.mark.parametrize("program", ["env", "a=b"])
def test_variables_reach_the_command_whatever_their_names(bench, program):
    (bench.folder / program).symlink_to("/usr/bin/env")
    given = {b"BASH_FUNC_module%%": b"() { :\n}", b"a.b": b"$x", b"IFS": b":", b"OPTIND": b"x"}
    given |= {b"PEERGRID_GO": b"mine", b"PS1": b"> "}
    bench.start(bench.folder / program, "-0", environment=given)
    assert set(map(b"=".join, given.items())) < set(bench.finish()[1].stdout.split(b"\0"))


def test_a_missing_interpreter_is_named(bench):
    bench.start("./go", inputs=archive_of({"go": b"#!/no/python -u\n"}, 0o755))
    assert bench.finish()[0].remarks == [
        "cannot run ./go: its first line names /no/python, which is not here"
    ]


def test_a_command_never_runs_without_its_kill_switch(tmp_path):
    process = spawn([b"/bin/echo", b"ran"], {}, bytes(tmp_path))
    assert process.communicate()[0] == b""  # which closes its input, as the watchdog's death would


@pytest.mark.parametrize("name", ["INT", "HUP"])
def test_a_job_does_not_inherit_blocked_or_ignored_signals(tmp_path, name):
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        bench = Bench(tmp_path)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGHUP, handler)
    with closing(bench.executor):
        bench.start("sh", "-c", f"kill -{name} $$")
        assert bench.finish()[0].exit_code == 128 + signal.Signals[f"SIG{name}"]


def test_it_is_killed_at_its_limit_with_its_children_whatever_they_ignore(bench):
    bench.start("sh", "-c", "trap '' TERM; sleep 600 & sleep 600", limit=200 * MILLISECOND)
    exit_status, _ = bench.finish()
    assert (exit_status.ending, exit_status.exit_code) == (Ending.TIMEOUT, None)
    assert exit_status.ended - exit_status.started >= 200 * MILLISECOND


def test_a_job_without_a_time_limit_is_not_stopped_at_its_estimate(bench):
    bench.start("sleep", "0.2", limit=MILLISECOND, kind="default")
    assert bench.finish()[0].ending is Ending.COMPLETED


def test_it_is_killed_when_its_grant_ends_and_never_starts_after(bench):
    bench.start("sleep", "600", deadline=steady_time() + 2 * SECOND)
    assert bench.finish()[0].ending is Ending.EXPIRED
    bench.start("echo", "ran", deadline=steady_time())
    exit_status, output = bench.finish()
    assert (exit_status.ending, output.stdout) == (Ending.EXPIRED, b"")


def test_a_child_that_leaves_the_process_group_ends_with_the_job(bench):
    bench.start("sh", "-c", '"$0" -c "$1" | head -1', sys.executable, ESCAPE)
    assert bench.finish()[1].stdout == b"1\n"


def test_jobs_end_with_their_site(bench):
    bench.start("sleep", "600")
    eventually(bench.processes)
    bench.executor.watchdog.close()  # as its death would
    assert eventually(lambda: bench.executor.last_status(KEY)).ending is Ending.LOST
    assert not bench.processes()


STUBBORN = "trap '' TERM HUP IO ALRM; sleep 600 & sleep 600 & echo up; wait"


def test_jobs_die_with_a_watchdog_that_is_killed(bench):
    bench.start("sh", "-c", STUBBORN)
    eventually(lambda: bench.executor.logs(KEY, [0, 0])[0])
    bench.executor._process.kill()
    eventually(lambda: not bench.processes(), seconds=20)


@pytest.mark.parametrize("bound", ["deadline", "limit"])
def test_jobs_die_in_time_under_a_watchdog_that_is_stopped(bench, bound):
    bench.start("true")
    bench.finish()  # so that the watchdog's own start takes none of the time below
    bounds = {"deadline": steady_time() + 4 * SECOND, "limit": 2 * SECOND}
    bench.start("sh", "-c", STUBBORN, **{bound: bounds[bound]})
    eventually(lambda: bench.executor.logs(KEY, [0, 0])[0])
    bench.executor._process.send_signal(signal.SIGSTOP)
    eventually(lambda: not bench.processes(), seconds=30)


def test_a_sites_next_life_ends_what_a_killed_watchdog_left(bench):
    bench.start(sys.executable, "-c", f"{ESCAPE}\nos.wait()")
    eventually(lambda: bench.executor.logs(KEY, [0, 0])[0])
    bench.executor._process.kill()
    with closing(Processes(bench.folder, bench.tag)) as next_one:
        next_one.open()
    assert not tagged(bench.tag)


def test_a_suspended_job_is_stopped_and_goes_on(bench):
    bench.start("sleep", "600")
    (process,) = eventually(bench.processes)
    bench.executor.steer(KEY, rate=0)
    eventually(lambda: process.status() == psutil.STATUS_STOPPED)
    bench.executor.steer(KEY, rate=FULL_RATE)
    eventually(lambda: process.status() == psutil.STATUS_SLEEPING)


def test_a_long_log_is_kept_whole(bench):
    bench.start("sh", "-c", "echo first; head -c 20000000 /dev/zero; echo last")
    exit_status, output = bench.finish()
    assert output.stdout == b"first\n" + bytes(20_000_000) + b"last\n"
    assert (exit_status.ending, exit_status.remarks) == (Ending.COMPLETED, [])


TIDY = "sh -c \"trap 'sleep 0.2; echo tidied; exit' TERM; echo up; sleep 600 & wait\"; true"


@pytest.mark.parametrize("ending", [Ending.CANCELLED, Ending.TIMEOUT])
def test_a_job_gets_sigterm_and_time_to_tidy_up(bench, ending):
    bench.start(
        "sh", "-c", TIDY, grace=2 * SECOND, limit=SECOND if ending is Ending.TIMEOUT else HOUR
    )
    eventually(lambda: bench.executor.logs(KEY, [0, 0])[0])
    if ending is Ending.CANCELLED:
        bench.executor.steer(KEY, ending=ending)
    exit_status, output = bench.finish()
    assert (exit_status.ending, output.stdout) == (ending, b"up\ntidied\n")


def test_no_grace_outlasts_the_grant(bench):
    bench.start("sh", "-c", STUBBORN, grace=HOUR, deadline=steady_time() + 4 * SECOND)
    assert bench.finish()[0].ending is Ending.EXPIRED


def test_it_is_killed_above_its_memory(bench):
    bench.start(
        sys.executable, "-c", "import time; x = b'1' * 10**8; time.sleep(600)", memory=5 * 10**7
    )
    exit_status, _ = bench.finish()
    assert exit_status.ending is Ending.ERRED and "over its --memory" in exit_status.remarks[0]


def test_it_runs_on_as_many_cpus_as_it_booked(bench):
    bench.start(sys.executable, "-c", "import os; print(len(os.sched_getaffinity(0)))")
    assert bench.finish()[1].stdout == b"1\n"


def test_it_runs_in_a_shared_folder_and_says_so_if_that_is_missing(bench, tmp_path):
    bench.start("/bin/sh", "-c", "echo made > out", directory=bytes(tmp_path), outputs=[b"out"])
    assert (bench.finish()[0].ending, (tmp_path / "out").read_text()) == (
        Ending.COMPLETED,
        "made\n",
    )
    bench.start("/bin/true", directory=bytes(tmp_path / "absent"))
    assert "Do the sites share it?" in bench.finish()[0].remarks[0]


def test_inputs_keep_their_folders_and_can_be_run(bench):
    script = b"#!/bin/sh\nmkdir out; echo $PEERGRID_JOB > out/id"
    bench.start("bin/go", inputs=archive_of({"bin/go": script}, 0o755), outputs=[b"out"])
    assert bench.finish()[1].outputs == {"out": None, "out/id": b"a-1\n"}


@pytest.mark.parametrize("script", ["true", "mkfifo o", "ln -s nothing o"])
def test_a_job_without_one_output_has_failed_and_keeps_the_others(bench, script):
    bench.start("sh", "-c", f"{script}; echo 1 > kept", outputs=[b"o", b"kept"])
    exit_status, output = bench.finish()
    assert (exit_status.ending, exit_status.remarks) == (Ending.ERRED, ["it made no o"])
    assert output.outputs == {"kept": b"1\n"}


def test_outputs_may_be_patterns_and_a_bad_link_among_them_costs_nothing_else(bench):
    script = "mkdir d; touch a.csv b.csv c.txt 'x[1]' d/e; ln -s nothing d/dangling; ln -s . d/loop"
    bench.start("sh", "-c", script, outputs=[b"*.csv", b"x[1]", b"d", b"d/e"])
    exit_status, output = bench.finish()
    assert list(output.outputs) == ["a.csv", "b.csv", "x[1]", "d", "d/e"]
    assert (exit_status.ending, len(exit_status.remarks)) == (Ending.COMPLETED, 2)


def launch_in(folder, *command, memory=0):
    mark = {VARIABLE.encode(): secrets.token_hex(8).encode()}
    words, limits = list(map(os.fsencode, command)), (HOUR, NEVER, 0, 0, [], memory, None)
    return Attempt(Launch(str(folder), words, mark, bytes(folder), *limits))


def test_a_job_over_its_memory_may_exit_before_it_is_stopped(tmp_path, monkeypatch):
    attempt = launch_in(tmp_path, "/bin/sleep", "600", memory=1)
    attempt.start()
    weigh = psutil.Process.memory_full_info

    def weigh_and_exit(process):
        size = weigh(process)
        process.kill()
        eventually(lambda: process.status() == psutil.STATUS_ZOMBIE)
        return size

    monkeypatch.setattr(psutil.Process, "memory_full_info", weigh_and_exit)
    attempt._check_memory()
    assert attempt.follow().exit_code == 128 + signal.SIGKILL


def test_a_lack_of_descriptors_fails_one_job_and_not_the_watchdog(tmp_path, monkeypatch):
    def no_pipe():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(os, "pipe", no_pipe)
    (attempt := launch_in(tmp_path, "/bin/true")).start()
    assert attempt.follow().remarks == ["cannot run /bin/true: Too many open files"]


def test_remarks_that_are_left_out_are_counted(bench):
    bench.start("sh", "-c", "mkdir d; for n in $(seq 25); do ln -s no d/$n; done", outputs=[b"d"])
    assert bench.finish()[0].remarks[20:] == ["and 5 more remarks"]


@pytest.mark.parametrize("output", [b"d", b"**/x"])
def test_an_endless_nest_of_folders_costs_the_site_nothing(bench, output):
    nest = "import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')\nos.chmod('..', 0)"
    bench.start(sys.executable, "-c", nest, outputs=[output])
    assert bench.finish()[0].remarks
    bench.executor.clear(KEY)
    eventually(lambda: not list((bench.folder / "attempts").iterdir()))


def test_a_script_for_slurm_gets_its_variables_and_srun(bench):
    bench.start("srun", "env", slurm_variables=["SLURM_JOB_ID"], directory=bytes(bench.folder))
    assert set(bench.finish()[1].stdout.decode().split()) >= {
        *("SLURM_JOB_ID=256", "SLURM_CPUS_PER_TASK=1", f"SLURM_SUBMIT_DIR={bench.folder}")
    }


def test_a_cluster_takes_none_of_this_machines_cpus():
    sites = [SimpleNamespace(machine=Machine(10**4), batch_system="slurm"), *SITES]
    layout = SimpleNamespace(grid=SimpleNamespace(sites=sites), sites=[0, 1], is_on_a_cluster=False)
    assert Devices().take(KEY, Request(1), layout, 1, None) == (
        [min(os.sched_getaffinity(0))],
        None,
    )


@pytest.mark.parametrize("errors", ["", "exec 2>/dev/null; "], ids=["logged", "silent"])
def test_a_script_that_outlives_an_srun_of_several_tasks_has_failed(errors, bench):
    script = errors + "trap : TERM; srun -n2 true; exit 0"
    bench.start("sh", "-c", script, slurm_variables=["SLURM_JOB_ID"])
    status = bench.finish()[0]
    why = "srun: this site has no Slurm, so it cannot start 2 tasks"
    assert (status.ending, status.remarks) == (Ending.ERRED, [why])
