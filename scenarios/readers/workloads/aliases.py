"""What other tools and published traces call a job table's columns."""

from dataclasses import dataclass, field

# The first that a table has is taken. So what a job got comes before what it asked for.
# Case, spaces and punctuation do not count, and a heading may end in a unit.
_ALIASES = {
    "id": "job_id id_job job_number cobalt_jobid job",
    "submit": """submit_time submission_time time_submit submitted submitted_time submitted_at
        submit_timestamp submit_date submission subtime queued_timestamp queued_at arrival_time
        arrival creation_time created_at""",
    "eligible": "eligible_time time_eligible eligible_timestamp",
    "start": """start_time time_start starting_time started started_at start_timestamp start_date
        begin_time scheduled_time""",
    "end": """end_time time_end finish_time finish finished finished_at ended ended_at
        end_timestamp end_date completion_time completed_at deletion_time""",
    "runtime": """duration elapsed elapsed_time elapsed_raw execution_time exec_time running_time
        wallclock_used walltime_used used_walltime actual_runtime job_duration""",
    "wait": "wait_time waiting_time queue_wait queued_wait",
    "estimate": """time_limit wallclock_req wallclock_requested wallclock_limit requested_time
        req_time requested_walltime req_walltime walltime_req walltime_requested walltime_limit
        estimated_runtime runtime_estimate walltime""",
    "cpus": """num_cores_alloc num_cpus_alloc cpus_alloc alloc_cpus cores_used num_cpus num_cpu
        cpu_num ncpus cpu_count cores num_cores ncores core_count cpu_cores processors procs nprocs
        num_procs num_processors cpu num_cores_req num_cpus_req cpus_req req_cpus cpus_requested
        requested_cpus cores_requested requested_cores processors_req
        requested_number_of_resources""",
    "gpus": """num_gpus_alloc gpus_alloc alloc_gpus num_gpus num_gpu gpu_num ngpus gpu_count gpu
        num_gpus_req gpus_req req_gpus gpus_requested requested_gpus""",
    "nodes": """num_nodes_alloc nodes_alloc alloc_nodes nodes_used num_nodes num_node node_num
        nnodes node_count num_nodes_req nodes_req req_nodes nodes_requested requested_nodes""",
    "memory": "mem_alloc mem total_memory memory_req mem_req req_mem requested_memory",
    "tasks": "ntasks num_tasks slots",
    "cpus_per_task": "cores_per_task cpus_per_slot cores_per_slot",
    "cpus_per_node": "cores_per_node ppn",
    "memory_per_node": "mem_per_node mem_per_pod",
    "memory_per_cpu": "mem_per_cpu memory_per_core mem_per_core",
    "gpu_share": "gpu_fraction",
    "gpu_shards": "gres_shard",
    "mps": "gres_mps gpu_mps",
    "gpu_type": "gpu_model",
    "partition": "partition_name",
    "queue": "queue_name",
    "qos": "qos_name id_qos",
    "features": "constraints constraint",
    "node_list": "hosts host_list",
    "state": "job_state status job_status final_state exit_state pod_phase",
    "user": "user_name user_id id_user username_genid uid usr owner",
    "group": "group_name group_id id_group gid",
    "vo": "account project project_name project_id project_name_genid",
}
ALIASES = {name: others.split() for name, others in _ALIASES.items()}


@dataclass(frozen=True)
class KnownTrace:
    """A published trace with headings that would mislead, or that mean nothing elsewhere."""

    known_by: str  # headings, which a table must all have
    columns: dict[str, str]  # as in `workload.columns`
    parts: dict[str, str] = field(default_factory=dict)  # where in its cell a value is
    states: tuple[str, ...] = ()  # in the order of their numbers


TRACES = (
    # Helios and Acme: `queue` is the wait, and in part of Acme `duration` includes it.
    KnownTrace(
        "gpu_num submit_time start_time end_time duration queue", {"queue": "", "runtime": ""}
    ),
    # lumos: `state` is a code of each machine's own.
    KnownTrace("node_num wall_time state new_status", {"state": "new_status"}),
    # PM100
    KnownTrace(
        "num_nodes_alloc nodes time_limit job_state",
        {"nodes": "num_nodes_alloc", "node_list": "nodes", "estimate": "time_limit in minutes"},
    ),
    # F-DATA
    KnownTrace(
        "jid adt sdt edt elpl cnumat nnuma",
        {"id": "jid", "submit": "adt", "start": "sdt", "end": "edt", "estimate": "elpl"}
        | {"cpus": "cnumat", "nodes": "nnuma"},
    ),
    # MIT SuperCloud: Slurm's own job table, where resources have numbers.
    KnownTrace(
        "id_job time_submit timelimit tres_alloc job_type",
        {"estimate": "timelimit in minutes", "gpus": "tres_alloc", "memory": "tres_alloc in MiB"},
        {"gpus": r"\b100[12]=(\d+)", "memory": r"\b2=(\d+)"},
        ("pending", "running", "suspended", "completed", "cancelled", "failed", "timeout"),
    ),
)
