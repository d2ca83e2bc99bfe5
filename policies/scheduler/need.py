"""A job's *need* is what a batch system is told of it. Jobs with one need can use the same pilots."""

from typing import NewType

from peergrid.policies.chance import digest
from peergrid.policies.job import PLAIN, Job, Terms

Need = NewType("Need", Job)
INPUT_STEP = 10**8  # bytes


def need_of(job: Job) -> Need:
    terms = job.terms or PLAIN
    stated = Terms(queue=terms.queue, overrun=terms.overrun)
    size = job.input - job.input % INPUT_STEP
    return Need(Job(0, 0, 0, job.request, job.estimate, job.speed, size, terms=stated))


def name_of(need: Need) -> str:
    return f"{digest(repr(need)):016x}"
