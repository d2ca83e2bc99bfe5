"""The variables that Slurm gives a job, and those that a job should not inherit."""

import re
from collections.abc import Mapping

from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.resources import Request
from .options import from_words

ARRAY_VARIABLE = "SLURM_ARRAY_JOB_ID"
# Both of these variables hold the number of an array's task. The second is for scripts that were
# written for Slurm.
TASK_VARIABLES = (b"PEERGRID_TASK", b"SLURM_ARRAY_TASK_ID")
# This subfolder of an attempt's folder has the stand-ins for Slurm's commands.
TOOLS = "peergrid-tools"
# This pattern matches the variables that a process has before any profile is read.
LOGIN_VARIABLES = "HOME|USER|LOGNAME|SHELL|PATH|LANG"
_OF_A_JOB = re.compile(
    r"(SLURMD?|SRUN|PEERGRID|PMIX?|OMPI_COMM_WORLD)_.*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES"
    r"|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
# These variables tell commands where a cluster or a grid is. They describe no job, and are kept.
_SETTINGS = {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT", "PEERGRID_STATE"}
# A site without Slurm still sets Slurm's variables. The next two sets of variables stop mpirun from
# trying to use Slurm there.
FOR_MPIRUN = {"HYDRA_LAUNCHER": "fork", "I_MPI_HYDRA_BOOTSTRAP": "fork"}
FOR_ONE_TASK = {"OMPI_MCA_ras": "^slurm", "PRTE_MCA_ras": "^slurm"}
# Slurm sets each of these only if the job has the option.
_OF_OPTIONS = {
    "account": "SLURM_JOB_ACCOUNT", "qos": "SLURM_JOB_QOS", "gpus": "SLURM_GPUS",
    "ntasks-per-node": "SLURM_NTASKS_PER_NODE", "ntasks-per-core": "SLURM_NTASKS_PER_CORE",
    "ntasks-per-gpu": "SLURM_NTASKS_PER_GPU", "cpus-per-gpu": "SLURM_CPUS_PER_GPU",
    "gpus-per-node": "SLURM_GPUS_PER_NODE", "gpus-per-task": "SLURM_GPUS_PER_TASK",
    "constraint": "SLURM_JOB_CONSTRAINTS", "threads-per-core": "SLURM_THREADS_PER_CORE",
}  # fmt: skip


def script_variables(
    job: Job, site: str, folder: str, gpus: list[str], host: str, ids: tuple[int, int]
) -> dict[str, str]:
    """Returns the variables that Slurm would give a batch script on one node.

    The variables of an array's task are not included, since they come with the job itself.
    """
    terms, request, (uid, gid) = job.terms or PLAIN, job.request, ids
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
        "SLURM_JOB_UID": uid,
        "SLURM_JOB_GID": gid,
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
    # mpirun takes these variables as a sign of a real Slurm. MPICH and Intel MPI would then start
    # their ranks through srun, and Open MPI would allow only one rank to a script that states no
    # tasks.
    values |= FOR_MPIRUN
    if tasks == 1:
        values |= FOR_ONE_TASK
    return {name: str(value) for name, value in values.items()}


# Even a site without Slurm sets these variables. Some are set only for a job that has the matching
# option, has GPUs, or is a task of an array.
AT_ANY_SITE = {
    *script_variables(Job(0, 0, 0, Request(1, memory=1, gpus=1), 0), "", "", [], "", (0, 0)),
    *_OF_OPTIONS.values(),
    "SLURM_MEM_PER_CPU",
    "SLURM_MEM_PER_GPU",
    ARRAY_VARIABLE,
    *(f"SLURM_ARRAY_TASK_{name}" for name in ("ID", "COUNT", "MIN", "MAX", "STEP")),
}


def without_job_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Drops the variables that describe an enclosing job.

    `submit` or `up` may itself run in a job, whose variables are not true of the jobs that it
    starts.
    """
    kept = {k: v for k, v in environment.items() if k in _SETTINGS or not _OF_A_JOB.fullmatch(k)}
    folders = kept.get("PATH", "").split(":")
    if len(others := [one for one in folders if not one.endswith(f"/{TOOLS}")]) < len(folders):
        ours = FOR_MPIRUN | FOR_ONE_TASK
        kept = {k: v for k, v in kept.items() if ours.get(k) != v} | {"PATH": ":".join(others)}
    return kept


def login_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value for name, value in environment.items() if re.fullmatch(LOGIN_VARIABLES, name)
    }
