"""What real Slurm answers to our commands. `make test` replays the file that RECORD=1 writes."""

import json
import os
from functools import partial
from pathlib import Path

from msgspec import structs

from peergrid.peers.live.slurm.dialect import BatchBooking
from peergrid.peers.live.slurm.shell import Shell
from peergrid.peers.live.slurm.slurm import Slurm
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import MINUTE
from tests.helpers import eventually
from tests.peers.live.slurm_answers import FILE, check_answers

ONE = BatchBooking(Request(1, nodes=1), MINUTE, "", [])
WIDE = ONE._replace(request=Request(9, nodes=1))


def test_real_slurm_answers_as_the_saved_one_does(slurm):
    cluster, dialect, answers = slurm.free, Slurm([]), {}
    shell = Shell(cluster.ssh, os.environ)

    def ask(name, command):
        script = f"{dialect.preamble}cd {cluster.folder}; it() {{ {command}; }}; step it it"
        answers[name] = reply = shell.steps(script)["it"]
        return reply

    def submit(label, command="exec sleep 600", booking=ONE, options=()):
        words = Slurm(options).submission(booking, label, ".")
        return dialect.submitted(ask("submitted", f"{words} --wrap='{command}'"))

    def await_state(label, state):
        eventually(lambda: f"|{state}|" in ask(state, dialect.listing(label)).text, 200, every=1)

    ask("hardware", dialect.hardware), ask("no jobs", dialect.listing("none"))
    ask("estimate, idle", dialect.estimation(ONE))
    for name, booking, options in (
        ("too wide", WIDE, []),
        ("too much memory", ONE._replace(request=Request(1, 10**11, nodes=1)), []),
        ("no GPUs", ONE._replace(request=structs.replace(ONE.request, gpus=1)), []),
        ("too long", ONE._replace(time=200 * MINUTE), []),
        ("no such partition", ONE._replace(queue="nowhere"), []),
        ("bad account", ONE, ["--account=broke"]),
        ("bad option", ONE, ["--no-such"]),
    ):
        ask(f"estimate, {name}", Slurm(options).estimation(booking))
    ask("submission, bad account", f"{Slurm(['-Abroke']).submission(ONE, 'x', '.')} --wrap=true")
    submit("too long", booking=ONE._replace(time=200 * MINUTE))
    eventually(lambda: "Limit" in ask("PENDING, too long", dialect.listing("too long")).text)
    submit("timeout")
    submit("completed", "true"), await_state("completed", "COMPLETED")
    submit("failed", "exit 1"), await_state("failed", "FAILED")
    job = submit("cancelled")
    await_state("cancelled", "RUNNING")
    ask("cancellation", dialect.cancellation([job])), await_state("cancelled", "CANCELLED")
    submit("failing node", options=["--nodelist=free2"]), await_state("failing node", "RUNNING")
    cluster.run("scontrol", "update", "NodeName=free2", "State=DOWN", "Reason=test")
    await_state("failing node", "NODE_FAIL")
    ask("estimate, nodes down", dialect.estimation(ONE._replace(queue="long")))
    for name, booking in ("nodes down", ONE._replace(queue="long")), ("too wide", WIDE):
        submit(name, booking=booking)
        listing = partial(ask, f"PENDING, {name}", dialect.listing(name))
        eventually(lambda listing=listing: "|None|" not in listing().text)
    await_state("timeout", "TIMEOUT")
    cluster.empty()
    submit("preempted"), await_state("preempted", "RUNNING")
    cluster.fill(500, partition="urgent"), await_state("preempted", "PREEMPTED")
    ask("estimate, full", dialect.estimation(ONE)), ask("clock", "date +%s")
    submit("pending"), await_state("pending", "PENDING")
    cluster.stop_controller()
    ask("listing, no controller", dialect.listing("x"))
    ask("estimate, no controller", dialect.estimation(ONE))
    cluster.start_controller()
    ask("version", "sbatch --version")

    text = json.dumps(answers, indent=1).replace(str(slurm.top), "/scratch")
    text = text.replace(f"={os.uname().nodename}", "=localhost").replace(os.uname().version, "")
    if os.environ.get("RECORD"):
        Path(FILE).write_text(text.replace(os.uname().release, "") + "\n")
    check_answers(json.loads(text))
