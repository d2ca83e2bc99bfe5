"""Which of Slurm's reasons and errors pass, and which last. The words are those of its source."""

import pytest

from peergrid.peers.live.slurm.dialect import Obstacle
from peergrid.peers.live.slurm.shell import Reply
from peergrid.peers.live.slurm.slurm import Slurm

REASONS = {
    None: [
        *("None", "Priority", "Resources", "BeginTime", "Licenses", "Reservation", "JobHeldAdmin"),
        *("PartitionDown", "QOSMaxJobsPerUserLimit", "QOSMaxGRESPerUser", "MaxCpuPerAccount"),
        *("AssocGrpCpuLimit", "AssocGrpCPURunMinutesLimit", "QOSGrpBillingRunMinutes"),
        "ReqNodeNotAvail, Reserved for maintenance",
        "Nodes required for job are DOWN, DRAINED or reserved for jobs in higher priority "
        "partitions",
    ],
    Obstacle.LIMIT: [
        *("PartitionNodeLimit", "PartitionTimeLimit", "QOSNotAllowed", "InvalidAccount"),
        *("QOSMinGRES", "AssocMaxWallDurationPerJobLimit", "QOSMaxMemoryPerNode"),
        *("ReservationDeleted", "DependencyNeverSatisfied"),
        "Job's QOS not permitted to use this partition (gpu denies low,test including low)",
        "Job's QOS not known, so it can't use this partition (gpu allows high)",
        "Job's account not permitted to use this partition (gpu allows a,b not c)",
    ],
    Obstacle.ALLOCATION: [
        *("AssocGrpCPUMinutesLimit", "AssocGrpGRESMinutes", "QOSGrpBillingMinutes"),
        *("AssocGrpWallLimit", "QOSUsageThreshold"),
    ],
    Obstacle.LAUNCH: ["launch failed requeued held", "JobHoldMaxRequeue"],
}


def pending(reason, partitions="main"):
    (job,) = Slurm([]).listed(f"7|PENDING|{partitions}|{reason}|/work/pilot")
    return job


@pytest.mark.parametrize("obstacle", REASONS)
def test_reasons(obstacle):
    found = {reason: pending(reason).obstacle for reason in REASONS[obstacle]}
    assert found == dict.fromkeys(found, obstacle)


def test_a_job_with_several_partitions_may_start_in_another():
    job = pending("QOSMaxWallDurationPerJobLimit", "short,long")
    assert (job.obstacle, job.may_be_too_long) == (None, True)
    assert pending("AssocGrpBillingMinutes", "short,long").obstacle is Obstacle.ALLOCATION


@pytest.mark.parametrize(
    ("error", "is_lasting", "is_certain"),
    [
        ("Rate limit exceeded, please retry momentarily", False, True),
        ("MaxJobCount limit reached", False, True),
        ("System submissions disabled", False, True),
        ("Unable to connect to database", False, True),
        ("Job can not start due to maintenance reservation.", False, True),
        ("QOSMaxSubmitJobPerUserLimit\nJob violates accounting/QOS policy", False, True),
        ("Socket timed out on send/recv operation", False, False),
        ("Header lengths are longer than data received", False, False),
        ("AssocGrpBillingMinutes\nJob violates accounting/QOS policy", True, True),
        ("Invalid qos specification", True, True),
        ("User's group not permitted to use this partition", True, True),
        ("Requested time limit is invalid (missing or exceeds some limit)", True, True),
    ],
)
def test_errors(error, is_lasting, is_certain):
    denial = Slurm([]).submitted(Reply(1, f"sbatch: error: Batch job submission failed: {error}"))
    assert (denial.is_lasting, denial.is_certain) == (is_lasting, is_certain)
