"""The environment of a job: the variables that it inherits, and those that say which job it is.

A site without Slurm also gives a script Slurm's variables and a stand-in for `srun`, so that a
script that was written for a cluster runs unchanged.
"""

import os
import socket
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

import psutil

from peergrid.peers.live.requests import Layout, job_name
from peergrid.policies.model.job import Job
from peergrid.policies.model.sbatch.variables import TOOLS, script_variables

_SRUN = files(__package__).joinpath("srun.sh").read_bytes()


def inherited(layout: Layout) -> dict[str, str]:
    """Returns the variables that a site's jobs start from."""
    return _of_this_node() if layout.environment is None else layout.environment


def job_variables(job: Job, layout: Layout, site: int) -> dict[str, str]:
    """Returns the variables that tell a job its name, its site and its CPUs."""
    return {
        "PEERGRID_JOB": job_name(layout.grid.names, job.id),
        "PEERGRID_SITE": layout.grid.names[site],
        "PEERGRID_CPUS": str(job.request.cpus),
    }


@cache
def _of_this_node() -> dict[str, str]:
    """Returns the environment with which this process started.

    It lacks what Ray has set since, such as OMP_NUM_THREADS.
    """
    return {k: v for k, v in psutil.Process().environ().items() if not k.startswith("RAY_")}


def slurm_variables(job: Job, site: str, folder: str, gpus: list[str]) -> dict[str, str]:
    host = socket.gethostname().partition(".")[0]
    return script_variables(job, site, folder, gpus, host, (os.getuid(), os.getgid()))


def path_with_srun(variables: Mapping[bytes, bytes], folder: Path) -> bytes:
    """Writes `srun` in the attempt's folder, and returns a PATH that finds it first."""
    _write_program(folder / TOOLS / "srun", _SRUN)
    return os.fsencode(folder / TOOLS) + b":" + variables.get(b"PATH", os.fsencode(os.defpath))


def write_script(folder: Path, original: bytes, content: bytes) -> bytes:
    """Writes a script under its own name in the attempt's folder, and returns the path."""
    path = folder / "script" / Path(os.fsdecode(original)).name
    _write_program(path, content)
    return os.fsencode(path)


def _write_program(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o700)
