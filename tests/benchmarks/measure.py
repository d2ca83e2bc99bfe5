"""Times whole processes, from their start until their results are written."""

import compileall
import json
import os
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import psutil

sys.path.append(str(Path(__file__).parents[1] / "compatibility"))
from release import COMMIT, ROOT, unpack

PEERGRID = Path(sys.executable).with_name("peergrid")
SHARED = Path(os.environ.get("PEERGRID_DATA", ROOT.parent / "shared"))


def shared(name):
    if not (SHARED / name).exists():
        raise FileNotFoundError(f"it needs {SHARED / name}")
    return SHARED / name


@dataclass
class Cost:
    wall: float
    cpu: float  # with that of the processes that the command waited for
    megabytes: float
    own_cpu: float  # of the command's own process
    summary: dict = field(default_factory=dict)

    @property
    def per_job(self):
        return self.cpu / self.summary["jobs"]

    def __str__(self):
        jobs = f"{self.summary['jobs']:,} jobs, " if self.summary else ""
        return f"{jobs}{self.wall:.1f} s, {self.cpu:.1f} CPU-s, {self.megabytes:,.0f} MB"


class OutOfTime(Exception):
    pass


def measure(label, *command, limit=None, **options):
    """`limit` is in seconds of CPU."""
    if limit:
        options["preexec_fn"] = partial(resource.setrlimit, resource.RLIMIT_CPU, (limit, limit))
    began = time.perf_counter()
    with TemporaryFile("w+") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        own = psutil.Process(process.pid).cpu_times()
        _, status, usage = os.wait4(process.pid, 0)
        if limit and os.waitstatus_to_exitcode(status) in (-signal.SIGKILL, -signal.SIGXCPU):
            raise OutOfTime
        if status:
            output.seek(0)
            sys.exit(f"{label} failed:\n{output.read()}")
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    cpu = usage.ru_utime + usage.ru_stime
    return Cost(time.perf_counter() - began, cpu, usage.ru_maxrss / unit, own.user + own.system)


@cache
def release_source():
    """With its bytecode, as an install has it, and as `make build` gives the checkout."""
    folder = unpack(ROOT / ".release_cache" / COMMIT[:7] / "source")
    compileall.compile_dir(folder, quiet=2)
    return folder / "src"


def run(label, *arguments, engine="inline", report=False, released=False, limit=None):
    """With no `engine`, the command takes its default."""
    program, where = [PEERGRID], {}
    if released:  # which comes first on the path, and so hides the peergrid that is installed
        program = [sys.executable, "-P", "-m", "peergrid"]
        where = {"env": os.environ | {"PYTHONPATH": str(release_source())}}
    with TemporaryDirectory() as out:
        options = ["--out", out, *(["--engine", engine] if engine else [])]
        options += [] if report else ["--no-report"]
        cost = measure(label, *program, "run", *arguments, *options, limit=limit, **where)
        cost.summary = json.loads(Path(out, "summary.json").read_bytes())
    print(f"  {label}: {cost}", flush=True)
    return cost


def sets(**keys):
    """`--set` options, with `__` for a dot."""
    return [f"--set={key.replace('__', '.')}={value}" for key, value in keys.items()]


def judge(what, figure, at_least=None, at_most=None):
    is_met = figure >= at_least if at_least else figure <= at_most
    target = f"at least {at_least:,}" if at_least else f"at most {at_most:,}"
    print(f"{what}: {figure:,.2f} ({'met' if is_met else 'MISSED'}: {target})", flush=True)
