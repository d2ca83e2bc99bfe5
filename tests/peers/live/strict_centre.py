"""A strict centre on the pretend clock, written from the manuals of Slurm and OpenSSH.

The site is the real one, down to the scripts that it runs through its prefix. The login, Slurm's
commands and the compute nodes are played here. A node does what `pilot.sh` does with its files,
which test_slurm.py checks with the real script.
"""

import math
import os
import re
import shlex
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from types import SimpleNamespace

from peergrid.peers.live.slurm.executor import BatchExecutor
from peergrid.policies.model.timebase import SECOND
from tests.peers.live.conftest import Process

MAX_WALL = 12 * 3600  # of the QOS
DEFAULT_TIME = 1800  # of the partition
MIN_JOB_AGE = 300  # after which Slurm forgets a job that has ended
BANNED_AFTER = 3  # refused logins
POLICY = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
# Each command passes its words to the test through one pipe, and gets its answer through another.
COMMAND = """#!/bin/bash
printf '%s\\n' "${{0##*/}}"$'\\t'"${{*@Q}}" >{pipes}/asked
IFS='|' read -r -d '' code now text <{pipes}/answered
if [[ ${{0##*/}} != login ]]; then printf %s "$text"; exit $code; fi
((code)) && {{ echo "$text" >&2; exit $code; }}
eval "date() {{ [[ \\$1 == +%s ]] && echo $((now / 1000000)) || echo $now; }}"
export -f date
HOME={pipes} PATH={pipes}:$PATH exec "$@"
"""


@dataclass
class SlurmJob:
    id: int
    name: str
    folder: Path
    seconds: float  # its time limit
    patience: float  # of the pilot
    state: str = "PENDING"
    reason: str = "Priority"
    began: float = math.inf
    started: float = math.inf  # its command
    takes: float = math.inf
    ended: float = math.inf


class StrictCentre:
    """Each job takes one of its `room` CPUs. Times are seconds."""

    def __init__(self, folder, room, denies_on_limit=True):
        self.folder, self.room, self.denies_on_limit = folder, room, denies_on_limit
        self.clock = lambda: 0
        self.is_reachable, self.login_expires, self.refused_logins = True, math.inf, 0
        self.is_last_login = False  # the network goes down after the next one
        self.holds_for = None  # a reason for which all jobs stay pending
        self.most_calls, self.calls_over_limit = 60, 0  # in a minute
        self.jobs, self.calls, self.runs = {}, [], []
        folder.mkdir()
        for name in ("login", "sbatch", "squeue", "scancel"):
            (folder / name).write_text(COMMAND.format(pipes=folder))
            (folder / name).chmod(0o755)
        for name in ("asked", "answered"):
            os.mkfifo(folder / name)
        self._asked, self._answered = (
            os.open(folder / n, os.O_RDWR) for n in ("asked", "answered")
        )
        self._server = Thread(target=self._serve, daemon=True)
        self._server.start()

    @property
    def now(self):
        return self.clock() / SECOND

    def site(self, **keys):
        options = ["--account=lab", "--partition=batch"]
        slurm = {"prefix": [str(self.folder / "login")], "options": options}
        return {"backend": "slurm", "nodes": max(self.room, 1), "slurm": slurm | keys}

    def times_of(self, command):
        return [time for time, name in self.calls if name == command]

    def in_state(self, state):
        return [job for job in self.jobs.values() if job.state == state]

    def close(self):
        os.write(self._asked, b"\n")
        self._server.join()
        os.close(self._answered)

    # The login node.

    def _serve(self):
        with os.fdopen(self._asked) as asked:
            while line := asked.readline().strip("\n"):
                name, _, words = line.partition("\t")
                code, text = 1, "the stand-in has failed"
                try:
                    code, text = self._answer(name, shlex.split(words))
                finally:
                    os.write(self._answered, f"{code}|{self.clock()}|{text}\0".encode())

    def _answer(self, name, words):
        name = "estimate" if "--test-only" in words else name
        self.calls.append((self.now, name))
        if name == "login":
            return self._login()
        recent = (call for time, call in self.calls if time > self.now - 60)
        if sum(call != "login" for call in recent) > self.most_calls:
            self.calls_over_limit += 1
            return 1, f"{name}: error: Rate limit exceeded, please retry later\n"
        options = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
        return getattr(self, f"_{name}")(options, [w for w in words if not w.startswith("--")])

    def _login(self):
        if not self.is_reachable:
            return 255, "ssh: connect to host login port 22: Network is unreachable"
        if self.refused_logins >= BANNED_AFTER:
            return 255, "ssh: connect to host login port 22: Connection refused"
        if self.now >= self.login_expires:
            self.refused_logins += 1
            return 255, "me@login: Permission denied (publickey,keyboard-interactive)."
        self.is_reachable, self.is_last_login = not self.is_last_login, False
        for job in self.in_state("RUNNING"):
            (job.folder / "beat").write_text(f"{round(self.now * 100)}\n")
        return 0, ""

    def _refusal(self, options, words):
        if "partition" not in options:
            return 1, f"{words}: No partition specified or system default partition\n"
        if options.get("account") != "lab":
            return 1, f"{words}: Invalid account or account/partition combination specified\n"
        if self.denies_on_limit and _seconds(options) > MAX_WALL:
            return 1, f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{words}: {POLICY}\n"
        return None

    def _estimate(self, options, _):
        """Each pending job counts as if it took the whole cluster."""
        start = int(self.now + sum(job.seconds for job in self.in_state("PENDING")))
        said = (
            f"sbatch: Job 1 to start at {start} using 1 processors on nodes n1 in partition batch"
        )
        return self._refusal(options, "allocation failure") or (0, f"{said}\n")

    def _sbatch(self, options, arguments):
        if refusal := self._refusal(options, "sbatch: error: Batch job submission failed"):
            return refusal
        id_, patience = len(self.jobs) + 1, int(arguments[arguments.index("pilot.sh") + 1]) / 100
        where = options["job-name"], Path(options["chdir"])
        self.jobs[id_] = SlurmJob(id_, *where, _seconds(options), patience)
        return 0, f"{id_}\n"

    def _squeue(self, options, _):
        return 0, "".join(
            f"{job.id}|{job.state}|batch|{job.reason}|{job.folder}\n"
            for job in self.jobs.values()
            if job.name == options["name"] and self.now < job.ended + MIN_JOB_AGE
        )

    def _scancel(self, options, ids):
        self.cancel(
            j for j in self.jobs.values() if str(j.id) in ids or j.name == options.get("name")
        )
        return 0, ""

    # The controller and the nodes.

    def cancel(self, jobs):
        for job in jobs:
            self._kill(job, "CANCELLED")

    def advance(self):
        for job in self.in_state("RUNNING"):
            self._run_pilot(job)
        free = self.room - len(self.in_state("RUNNING"))
        for job in self.in_state("PENDING"):
            is_too_long = job.seconds > MAX_WALL
            if reason := "QOSMaxWallDurationPerJobLimit" if is_too_long else self.holds_for:
                job.reason = reason
            elif free:
                job.state, job.reason, job.began, free = "RUNNING", "None", self.now, free - 1
                (job.folder / "began").mkdir()

    def _run_pilot(self, job):
        if self.now >= job.started + job.takes:
            self._finish(job, "exit 0", job.started + job.takes)
        elif self.now >= job.began + job.seconds:
            self._kill(job, "TIMEOUT")
        elif job.started == math.inf:
            self._await_command(job)
        elif self.is_reachable and (stop := self._orders(job, "stop").get("stop")):
            self._finish(job, f"{stop} 143", self.now)

    def _await_command(self, job):
        orders = self._orders(job, "spare", "limits", "until", "stop")
        patience = int(orders["spare"]) / 100 if "spare" in orders else job.patience
        if "stop" in orders or self.now >= job.began + patience:
            self._finish(job, "late -" if "spare" in orders else "unused -", self.now)
        elif "limit" in orders and int(orders.get("until", 0)) > self.now * 100:
            name, takes = re.search(
                r"(task\d+)-takes-(\d+)", _read(job.folder / "command")
            ).groups()
            job.started, job.takes = self.now, int(takes)
            self.runs.append(name)
            (job.folder / "stdout").write_text(name)
            (job.folder / "stderr").write_text("")

    def _orders(self, job, *files):
        return dict(word.split("=") for file in files for word in _read(job.folder / file).split())

    def _kill(self, job, state):
        if job.state == "RUNNING":
            self._finish(job, "unused -" if job.started == math.inf else "signalled 143", self.now)
        elif job.state != "PENDING":
            return
        job.state, job.ended = state, self.now

    def _finish(self, job, word, time):
        job.state, job.ended = "COMPLETED", time
        started = "-" if job.started == math.inf else round(job.started * SECOND)
        if job.folder.exists():
            (job.folder / "beat").write_text(f"{round(time * 100)}\n")
            (job.folder / "status").write_text(f"{word} {started} {round(time * SECOND)}\n")


def _seconds(options):
    return int(options["time"]) * 60 if "time" in options else DEFAULT_TIME


def _read(path):
    return path.read_text() if path.exists() else ""


class AtOnce(Executor):
    """A call takes no time on the pretend clock."""

    def submit(self, call):
        future = Future()
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)
        return future


class CentreProcess(Process):
    """A site of a pretend grid, with the real executor."""

    def __init__(self, grid, peer, centre):
        self.centre, self.pause = centre, SECOND
        super().__init__(grid, peer)

    def boot(self):
        def remark(subject, text):
            self.peer.state.remark(subject, text)

        state, layout = self.grid.state.path, self.grid.layout
        where = state / layout.place_of(self.id), layout, self.id, str(state)
        self.executor = BatchExecutor(*where, remark, lambda workers: AtOnce())
        super().boot()

    def step(self):
        self.centre.advance()
        self.stepped = self.grid.now
        self.host.step()

    def next_time(self):
        return 0 if self.executor.open().poll() else min(self.host.due, self.stepped + self.pause)


def pretend_time(grid):
    """In the place of the module `time`."""

    def nanoseconds(*_):
        return grid.now * 1000

    return SimpleNamespace(
        time_ns=nanoseconds,
        monotonic_ns=nanoseconds,
        clock_gettime_ns=nanoseconds,
        monotonic=lambda: grid.now / SECOND,
        sleep=lambda seconds: setattr(grid, "now", grid.now + round(seconds * SECOND)),
    )
