"""What Slurm 22.05 really printed, as `make test-slurm RECORD=1` saved it, and what that means."""

import json
from pathlib import Path

from peergrid.peers.live.slurm.dialect import Obstacle
from peergrid.peers.live.slurm.shell import Reply
from peergrid.peers.live.slurm.slurm import Slurm
from peergrid.peers.records import Ending

FILE = Path(__file__).with_suffix(".json")


def saved_answers():
    return json.loads(FILE.read_text())


def check_answers(answers):
    slurm, replies = Slurm([]), {name: Reply(*answer) for name, answer in answers.items()}

    def listed(name):
        (job,) = slurm.listed(replies[name].text)
        return job

    assert list(slurm.listed(replies["no jobs"].text)) == []
    assert slurm.submitted(replies["submitted"]) == listed("PENDING").id
    assert [listed(name)[2:4] for name in ("PENDING", "RUNNING")] == [(True, False), (False, False)]
    causes = ("", ", nodes down", ", too long", ", too wide")
    obstacles = [listed(f"PENDING{cause}").obstacle for cause in causes]
    assert obstacles == [None, None, Obstacle.LIMIT, Obstacle.LIMIT]
    for state, ending in {
        "COMPLETED": None,
        "FAILED": Ending.LOST,
        "CANCELLED": Ending.CANCELLED,
        "TIMEOUT": Ending.TIMEOUT,
        "PREEMPTED": Ending.PREEMPTED,
        "NODE_FAIL": Ending.LOST,
    }.items():
        job = listed(state)
        assert (job.is_over, job.ending, job.may_run_on) == (True, ending, state == "NODE_FAIL")
    now = int(replies["clock"].text)
    assert slurm.estimated(replies["estimate, idle"]) <= now
    assert now + 400 < slurm.estimated(replies["estimate, full"]) < now + 600
    for cause in ("no GPUs", "no such partition", "bad account", "bad option"):
        assert slurm.estimated(replies[f"estimate, {cause}"]).is_lasting, cause
    assert "Invalid account" in slurm.submitted(replies["submission, bad account"]).reason
    assert not slurm.estimated(replies["estimate, no controller"]).is_lasting
    assert not slurm.estimated(replies["estimate, nodes down"]).is_lasting
    assert replies["listing, no controller"].code
