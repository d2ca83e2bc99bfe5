"""The variables that a site's commands inherit, and those that tell a job what it is."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cache

import psutil

from peergrid.peers.live.requests import Layout, job_name
from peergrid.policies.job import PLAIN, Job

TASK_VARIABLES = (b"PEERGRID_TASK", b"SLURM_ARRAY_TASK_ID")  # the second for scripts made for Slurm
ARRAY_VARIABLE = "SLURM_ARRAY_JOB_ID"
# What a site without Slurm tells a script that was made for it, from the job and its folder.
_AS_IN_SLURM: dict[str, Callable[[Job, str], object]] = {
    "SLURM_JOB_ID": lambda job, _: job.id,
    "SLURM_JOBID": lambda job, _: job.id,
    "SLURM_JOB_NAME": lambda job, _: (job.terms or PLAIN).name or "peergrid",
    "SLURM_SUBMIT_DIR": lambda _, folder: folder,
    "SLURM_CPUS_ON_NODE": lambda job, _: job.request.cpus,
    "SLURM_CPUS_PER_TASK": lambda job, _: job.request.cpus // (job.request.tasks or 1),
    "SLURM_NTASKS": lambda job, _: job.request.tasks or 1,
    "SLURM_JOB_NUM_NODES": lambda *_: 1,
}
SET_AT_ANY_SITE = {*_AS_IN_SLURM, ARRAY_VARIABLE, *map(os.fsdecode, TASK_VARIABLES)}


def inherited(layout: Layout) -> dict[str, str]:
    return _of_this_node() if layout.environment is None else layout.environment


def about(job: Job, layout: Layout, site: int) -> dict[str, str]:
    return {
        "PEERGRID_JOB": job_name(layout.grid.names, job.id),
        "PEERGRID_SITE": layout.grid.names[site],
        "PEERGRID_CPUS": str(job.request.cpus),
    }


def as_in_slurm(names: Iterable[str], job: Job, folder: str) -> dict[str, str]:
    """Only those that are asked for, since a program such as mpirun would take Slurm to be here."""
    return {name: str(_AS_IN_SLURM[name](job, folder)) for name in names if name in _AS_IN_SLURM}


def encoded(environment: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


@cache
def _of_this_node() -> dict[str, str]:
    """As this process got it, and so without what Ray has set since, such as OMP_NUM_THREADS."""
    return {k: v for k, v in psutil.Process().environ().items() if not k.startswith("RAY_")}
