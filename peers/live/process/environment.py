"""The variables that a site's commands inherit, and those that tell a job what it is."""

import os
import re
from collections.abc import Mapping
from functools import cache

import psutil

from peergrid.peers.live.requests import Layout, job_name
from peergrid.policies.job import Job

TASK_VARIABLES = (b"PEERGRID_TASK", b"SLURM_ARRAY_TASK_ID")  # the second for scripts made for Slurm
ARRAY_VARIABLE = "SLURM_ARRAY_JOB_ID"
TOOLS = "peergrid-tools"  # a folder in an attempt's, for what stands in for Slurm's commands
# What a process has before any profile is read, as a pattern.
OF_A_LOGIN = "HOME|USER|LOGNAME|SHELL|PATH|LANG"
_OF_A_JOB = re.compile(
    r"(SLURMD?|SRUN|PEERGRID|PMIX?|OMPI_COMM_WORLD)_.*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES"
    r"|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
# These tell commands where a cluster or a grid is, whichever job runs them.
_SETTINGS = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "PEERGRID_STATE"}
# With these, mpirun leaves alone the Slurm that a site only pretends to have.
FOR_MPIRUN = {"HYDRA_LAUNCHER": "fork", "I_MPI_HYDRA_BOOTSTRAP": "fork"}
FOR_ONE_TASK = {"OMPI_MCA_ras": "^slurm", "PRTE_MCA_ras": "^slurm"}


def inherited(layout: Layout) -> dict[str, str]:
    return _of_this_node() if layout.environment is None else layout.environment


def about(job: Job, layout: Layout, site: int) -> dict[str, str]:
    return {
        "PEERGRID_JOB": job_name(layout.grid.names, job.id),
        "PEERGRID_SITE": layout.grid.names[site],
        "PEERGRID_CPUS": str(job.request.cpus),
    }


def without_a_parents(environment: Mapping[str, str]) -> dict[str, str]:
    """`submit` or `up` may itself run in a job, whose variables are not true of its children."""
    kept = {k: v for k, v in environment.items() if k in _SETTINGS or not _OF_A_JOB.fullmatch(k)}
    folders = kept.get("PATH", "").split(os.pathsep)
    if len(others := [one for one in folders if not one.endswith(f"/{TOOLS}")]) < len(folders):
        ours = FOR_MPIRUN | FOR_ONE_TASK
        kept = {k: v for k, v in kept.items() if ours.get(k) != v} | {"PATH": ":".join(others)}
    return kept


def of_a_login(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if re.fullmatch(OF_A_LOGIN, name)}


def encoded(environment: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}


@cache
def _of_this_node() -> dict[str, str]:
    """As this process got it, and so without what Ray has set since, such as OMP_NUM_THREADS."""
    return {k: v for k, v in psutil.Process().environ().items() if not k.startswith("RAY_")}
