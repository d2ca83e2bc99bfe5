"""Two small Slurm clusters on loopback, each behind its own sshd.

Their daemons run as an ordinary user, who exists only in this mount namespace. There is no
database, and no device file. An unprivileged slurmd runs only its own user's jobs, so "someone
else" is that user too, with jobs that peergrid did not submit.
"""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.helpers import eventually

USER, UID = "peergrid-test", 61234
AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
NODES, CPUS = 2, 4
CONF = """ClusterName={name}
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={top}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
SchedulerParameters=batch_sched_delay=0,bf_interval=2,sched_interval=2
JobSubmitPlugins=lua
KillWait=10
NodeName=DEFAULT CPUs={cpus} RealMemory=4000
{nodes}
PartitionName=main Nodes=ALL Default=YES MaxTime=2:00:00
PartitionName=long Nodes={name}2 MaxTime=2-0
PartitionName=urgent Nodes=ALL MaxTime=10 PriorityTier=2 PreemptMode=OFF
"""
# Without a database, Slurm knows no accounts. This has it give its own answer for a bad one.
JOB_SUBMIT = """
function slurm_job_submit(job, partitions, uid)
    return job.account == "broke" and slurm.ESLURM_INVALID_ACCOUNT or slurm.SUCCESS
end
function slurm_job_modify(change, job, partitions, uid) return slurm.SUCCESS end
"""


def spawn(log, *command, **variables):
    return subprocess.Popen(
        [*AS_USER, *map(str, command)],
        env={"PATH": PATH, **variables},
        cwd="/",
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )


def give(path):
    os.chown(path, UID, UID)
    return path


def prepare(top):
    """Returns munge's daemon."""
    assert os.getppid() == 1, "run this by make test-slurm, which makes its namespaces"
    for command in ("link set lo up", "address add 127.0.0.2/8 dev lo"):
        subprocess.run(["ip", *command.split()], check=True)
    give(top).chmod(0o755)
    for name, line in (("passwd", f"{UID}:{UID}::{top}:/bin/bash"), ("group", f"{UID}:")):
        (top / name).write_text(f"{Path('/etc', name).read_text()}{USER}:x:{line}\n")
        subprocess.run(["mount", "--bind", top / name, f"/etc/{name}"], check=True)
    (top / "munge.key").write_bytes(os.urandom(128))
    give(top / "munge.key").chmod(0o400)
    for key in ("host_key", "user_key"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", top / key], check=True)
    give(top / "host_key")
    (top / ".bashrc").write_text("echo Welcome to the cluster\n")  # as many logins do
    files = [f"--{kind}-file={top}/munge.{kind}" for kind in ("key", "pid", "log", "seed")]
    socket = f"--socket={top}/munge.socket"
    munge = spawn(subprocess.DEVNULL, "munged", "--foreground", "--force", socket, *files)
    eventually((top / "munge.socket").exists)
    return munge


class SlurmCluster:
    def __init__(self, top, name, port):
        self.top, self.name, self.port, self.folder = top, name, port, top / name
        for folder in (self.folder, self.folder / "state"):
            folder.mkdir()
            give(folder)
        self.nodes = [f"{name}{number}" for number in range(1, NODES + 1)]
        self.conf, host = self.folder / "slurm.conf", os.uname().nodename.partition(".")[0]
        where = f"NodeHostname={host} NodeAddr=127.0.0.1"
        lines = (f"NodeName={node} {where} Port={port + n}" for n, node in enumerate(self.nodes, 1))
        keys = {"top": top, "folder": self.folder, "host": host, "user": USER, "cpus": CPUS}
        self.conf.write_text(CONF.format(name=name, port=port, nodes="\n".join(lines), **keys))
        (self.folder / "job_submit.lua").write_text(JOB_SUBMIT)
        self.start_controller()
        self.daemons = [self._spawn("slurmd", "-D", "-N", node) for node in self.nodes]
        self.start_sshd()
        self.await_idle()

    @property
    def ssh(self):
        options = "StrictHostKeyChecking=no UserKnownHostsFile=/dev/null LogLevel=ERROR"
        words = ["ssh", "-F", "none", "-i", f"{self.top}/user_key", "-p", str(self.port + 9)]
        return [*words, *(f"-o{option}" for option in options.split()), f"{USER}@127.0.0.1"]

    @property
    def direct(self):
        """A prefix with no shell in between."""
        return [
            *AS_USER,
            "env",
            "-i",
            f"PATH={PATH}",
            f"HOME={self.top}",
            f"SLURM_CONF={self.conf}",
        ]

    def run(self, *command, check=True):
        words = [*self.direct, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, cwd=self.folder, check=False)
        assert not (check and done.returncode), done.stderr
        return done.stdout.strip()

    def ours(self, *options):
        listing = self.run("squeue", "--noheader", "--format=%i %j", *options).splitlines()
        return [line.split()[0] for line in listing if " peergrid-" in line]

    def fill(self, seconds, rounds=1, partition="main"):
        """With someone else's jobs."""
        asking = [f"--time={seconds // 60 + 1}", f"-c{CPUS}", f"-p{partition}", "-o/dev/null"]
        for _ in range(rounds * NODES):
            self.run("sbatch", "--job-name=other", *asking, f"--wrap=exec sleep {seconds}")

    def empty(self):
        self.run("scancel", f"--user={USER}")
        for node in self.nodes:
            self.run("scontrol", "update", f"NodeName={node}", "State=RESUME", check=False)
        self.await_idle()

    def await_idle(self):
        states = ["sinfo", "--noheader", "--Node", "--partition=main", "--format=%t"]
        eventually(lambda: self.run(*states, check=False).split() == ["idle"] * NODES, every=0.5)

    def start_controller(self):
        self.controller = self._spawn("slurmctld", "-D")

    def stop_controller(self):
        self.controller.terminate()
        self.controller.wait()

    def start_sshd(self):
        options = {"Port": self.port + 9, "ListenAddress": "127.0.0.1", "PidFile": "none"}
        options |= {"HostKey": self.top / "host_key", "SetEnv": f"SLURM_CONF={self.conf}"}
        options |= {"AuthorizedKeysFile": self.top / "user_key.pub", "StrictModes": "no"}
        words = (f"-o{key}={value}" for key, value in options.items())
        self.sshd = self._spawn("/usr/sbin/sshd", "-D", "-f", "/dev/null", *words)
        eventually(lambda: not subprocess.run([*self.ssh, "true"], capture_output=True).returncode)

    def cut_ssh(self):
        """What its sessions have begun runs on, as when a connection breaks."""
        listener = psutil.Process(self.sshd.pid)
        for process in [listener, *listener.children(recursive=True)]:
            with suppress(psutil.Error):
                if process.name() == "sshd":
                    process.send_signal(signal.SIGKILL)
        self.sshd.wait()

    def close(self):
        self.empty()
        for process in (self.sshd, *self.daemons, self.controller):
            process.kill()
            process.wait()

    def _spawn(self, *command):
        with (self.folder / "daemons.log").open("ab") as log:
            return spawn(log, *command, SLURM_CONF=str(self.conf))
