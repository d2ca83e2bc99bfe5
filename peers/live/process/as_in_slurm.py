"""What a site without Slurm gives a script that was made for it: Slurm's variables, and `srun`."""

import os
import socket
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from peergrid.policies.job import PLAIN, Job
from peergrid.policies.resources import Request
from peergrid.policies.sbatch.options import from_words
from .environment import ARRAY_VARIABLE, FOR_MPIRUN, FOR_ONE_TASK, TOOLS

_SRUN = files(__package__).joinpath("srun.sh").read_bytes()
# Slurm sets each of these only if the job has the option.
_OF_OPTIONS = {
    **{"account": "SLURM_JOB_ACCOUNT", "qos": "SLURM_JOB_QOS", "gpus": "SLURM_GPUS"},
    **{"ntasks-per-node": "SLURM_NTASKS_PER_NODE", "ntasks-per-core": "SLURM_NTASKS_PER_CORE"},
    **{"ntasks-per-gpu": "SLURM_NTASKS_PER_GPU", "cpus-per-gpu": "SLURM_CPUS_PER_GPU"},
    **{"gpus-per-node": "SLURM_GPUS_PER_NODE", "gpus-per-task": "SLURM_GPUS_PER_TASK"},
    **{"constraint": "SLURM_JOB_CONSTRAINTS", "threads-per-core": "SLURM_THREADS_PER_CORE"},
}


def slurm_variables(job: Job, site: str, folder: str, gpus: list[str]) -> dict[str, str]:
    """Those of a batch script on one node. An array's come with the job itself."""
    terms, request, host = job.terms or PLAIN, job.request, socket.gethostname().partition(".")[0]
    options, tasks = from_words(terms.sbatch), request.tasks or 1
    values: dict[str, object] = {
        **dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID"], job.id),
        **dict.fromkeys(["SLURM_JOB_NUM_NODES", "SLURM_NNODES"], 1),
        **dict.fromkeys(["SLURM_JOB_NODELIST", "SLURM_NODELIST", "SLURMD_NODENAME"], host),
        **dict.fromkeys(["SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"], tasks),
        **dict.fromkeys(["SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE"], request.cpus),
        **dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS"], 0),
        "SLURM_CPUS_PER_TASK": request.cpus // tasks,
        "SLURM_JOB_NAME": terms.name or "peergrid",
        "SLURM_JOB_PARTITION": terms.queue or site,
        "SLURM_CLUSTER_NAME": site,
        "SLURM_JOB_USER": terms.user,
        "SLURM_JOB_UID": os.getuid(),
        "SLURM_JOB_GID": os.getgid(),
        "SLURM_SUBMIT_DIR": folder,
        "SLURM_SUBMIT_HOST": host,
    }
    values |= {name: options[option] for option, name in _OF_OPTIONS.items() if option in options}
    shares = {"mem-per-cpu": ("CPU", request.cpus), "mem-per-gpu": ("GPU", request.gpus or 1)}
    unit, count = next((shares[name] for name in shares if name in options), ("NODE", 1))
    if request.memory:
        values[f"SLURM_MEM_PER_{unit}"] = request.memory // count // 2**20
    if request.gpus:
        values |= {"SLURM_GPUS_ON_NODE": request.gpus, "SLURM_JOB_GPUS": ",".join(gpus)}
    # mpirun takes these variables for a real Slurm's. Those of MPICH and Intel would start their
    # ranks through srun, and Open MPI's would allow a script that states no tasks only one rank.
    values |= FOR_MPIRUN | (FOR_ONE_TASK if tasks == 1 else {})
    return {name: str(value) for name, value in values.items()}


# A job has each of these without Slurm, if it has the option, GPUs or array that it tells of.
AT_ANY_SITE = {
    *slurm_variables(Job(0, 0, 0, Request(1, memory=1, gpus=1), 0), "", "", []),
    *(*_OF_OPTIONS.values(), "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", ARRAY_VARIABLE),
    *(f"SLURM_ARRAY_TASK_{name}" for name in ("ID", "COUNT", "MIN", "MAX", "STEP")),
}


def path_with_srun(variables: Mapping[bytes, bytes], folder: Path) -> bytes:
    """Writes `srun` in the attempt's folder, and returns a PATH that finds it first."""
    _write_program(folder / TOOLS / "srun", _SRUN)
    return os.fsencode(folder / TOOLS) + b":" + variables.get(b"PATH", os.fsencode(os.defpath))


def write_script(folder: Path, original: bytes, content: bytes) -> bytes:
    """Returns the path of the copy, which has the same name."""
    _write_program(path := folder / "script" / Path(os.fsdecode(original)).name, content)
    return os.fsencode(path)


def _write_program(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o700)
