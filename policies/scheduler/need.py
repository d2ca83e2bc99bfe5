"""What a batch system is told of a job.

A pilot is submitted for a *need*, and not for one job. So it can take any job with the same need.
"""

from peergrid.policies.model.chance import digest
from peergrid.policies.model.job import PLAIN, Job, Terms

# An input's size is rounded down to a multiple of this many bytes, so that more jobs have the same
# need.
INPUT_STEP = 10**8


class Need(Job, frozen=True):
    """A job without its identity. Jobs with the same need can use the same pilots."""

    @property
    def name(self) -> str:
        return f"{digest(repr(self)):016x}"


def need_of(job: Job) -> Need:
    terms = job.terms or PLAIN
    stated = Terms(queue=terms.queue, overrun=terms.overrun, limit=terms.limit, sbatch=terms.sbatch)
    size = job.input - job.input % INPUT_STEP
    # Queue names and sbatch options mean different things at different homes. So a need that has
    # either also includes the job's home.
    home = job.home if terms.queue or terms.sbatch else 0
    return Need(0, home, 0, job.request, job.estimate, job.speed, size, terms=stated)
