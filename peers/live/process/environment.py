"""The variables that a site's commands inherit, and those that tell a job what it is."""

from functools import cache

import psutil

from peergrid.peers.live.requests import Layout, job_name
from peergrid.policies.model.job import Job

TASK_VARIABLES = (b"PEERGRID_TASK", b"SLURM_ARRAY_TASK_ID")  # the second for scripts made for Slurm


def inherited(layout: Layout) -> dict[str, str]:
    return _of_this_node() if layout.environment is None else layout.environment


def about(job: Job, layout: Layout, site: int) -> dict[str, str]:
    return {
        "PEERGRID_JOB": job_name(layout.grid.names, job.id),
        "PEERGRID_SITE": layout.grid.names[site],
        "PEERGRID_CPUS": str(job.request.cpus),
    }


@cache
def _of_this_node() -> dict[str, str]:
    """As this process got it, and so without what Ray has set since, such as OMP_NUM_THREADS."""
    return {k: v for k, v in psutil.Process().environ().items() if not k.startswith("RAY_")}
