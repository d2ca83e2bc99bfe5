"""The plugin behind `snakemake --executor peergrid`, which submits each job to a live grid.

Jobs run in the workflow's folder, so the sites must share it. A rule's resources become options of
sbatch, under the names that Snakemake's own executor for Slurm uses.
"""

import shlex
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

import peergrid

LOOK_EVERY_SECONDS = 1
LINES_SHOWN = 20  # This many lines of a failed job's standard error are shown.
# Each of these resources is passed on unchanged, as the option of sbatch beside it.
AS_WRITTEN = {
    "queue": "partition", "slurm_partition": "partition", "slurm_account": "account",
    "qos": "qos", "slurm_qos": "qos", "constraint": "constraint", "reservation": "reservation",
    "gres": "gres", "nodes": "nodes", "tasks": "ntasks", "tasks_per_node": "ntasks-per-node",
    "tasks_per_gpu": "ntasks-per-gpu", "clusters": "clusters", "slurm_cluster": "clusters",
}  # fmt: skip

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    pass_envvar_declarations_to_cmd=False,  # All users could see the variables in a command.
    auto_deploy_default_storage_provider=False,
)


def _option(text: str) -> Any:
    return field(default=None, metadata={"help": text})


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    """The options `--peergrid-state`, `--peergrid-site` and `--peergrid-time`."""

    # Snakemake reads these types, and knows only this spelling.
    state: Optional[str] = _option("The grid's folder: $PEERGRID_STATE, or else .peergrid.")  # noqa: UP045
    site: Optional[str] = _option("The jobs' home. By default, the first site.")  # noqa: UP045
    time: Optional[str] = _option("The limit of a rule with no runtime. By default, none.")  # noqa: UP045


class Executor(RemoteExecutor):
    """Submits, polls and cancels a workflow's jobs for Snakemake."""

    def __post_init__(self) -> None:
        self._grid = peergrid.LiveGrid(self.executor_settings.state, notify=self.logger.info)
        # The open jobs are kept here, since Snakemake's own list is empty while it is being
        # checked.
        self._open: dict[str, None] = {}
        self.next_seconds_between_status_checks = LOOK_EVERY_SECONDS

    def run_job(self, job: Any) -> None:
        resources, settings = job.resources, self.executor_settings
        try:
            id_ = self._grid.submit(
                ["bash", "-c", self.format_job_exec(job)],
                site=settings.site,
                name=job.name,
                chdir=Path.cwd(),
                time=60 * _number(resources, "runtime") or settings.time,
                env=self.envvars(),
                sbatch=_sbatch_options(resources, job.threads or 1),
            )
        except (peergrid.InputError, peergrid.RunError, ValueError) as error:
            raise WorkflowError(f"peergrid did not take {job.name}: {error}") from None
        self._open[id_] = None
        self.report_job_submission(SubmittedJobInfo(job, external_jobid=id_))

    async def check_active_jobs(  # type: ignore[override]
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        """Reports the jobs that have ended, and yields the others.

        While the grid is down its jobs stay open, so the workflow waits for the next `up`.
        """
        by_id = {str(info.external_jobid): info for info in active_jobs}
        try:
            jobs = self._grid.status(*by_id)["jobs"] if by_id else []
        except peergrid.RunError as error:
            self.logger.info(f"peergrid: {error}")
            jobs = []
        for job in jobs:
            if job["state"] in ("queued", "running"):
                continue
            info = by_id.pop(job["id"])
            del self._open[job["id"]]
            if job["state"] == "completed":
                self.report_job_success(info)
            else:
                why = f"peergrid job {job['id']} is {job['state']}: {job['reason'] or 'as asked'}"
                self.report_job_error(info, msg=f"{why}\n{self._end_of_stderr(job['id'])}\n")
        for info in by_id.values():
            yield info

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        if ids := list(self._open):
            self._grid.cancel(*ids)

    def _end_of_stderr(self, id_: str) -> str:
        try:
            lines = self._grid.logs(id_)[1].decode(errors="replace").splitlines()
        except peergrid.RunError as error:
            return str(error)
        return "\n".join(lines[-LINES_SHOWN:])


def _sbatch_options(resources: Any, threads: int) -> list[str]:
    """Returns a rule's resources as options of sbatch.

    Raises ValueError if they cannot be given.
    """
    values = {
        option: _text(resources, name)
        for name, option in AS_WRITTEN.items()
        if _text(resources, name)
    }
    extra = shlex.split(_text(resources, "slurm_extra"))
    if len(extra) == 1:  # Users often quote this value twice.
        extra = shlex.split(extra[0])
    if per_gpu := _number(resources, "cpus_per_gpu"):
        values["cpus-per-gpu"] = str(per_gpu)
    else:
        values["cpus-per-task"] = str(max(threads, _number(resources, "cpus_per_task")))
    if gpus := max(_number(resources, name) for name in ("gpu", "gpus", "nvidia_gpu")):
        values["gpus"] = f"{_text(resources, 'gpu_model')}:{gpus}".removeprefix(":")
    if maker := _text(resources, "gpu_manufacturer"):
        raise ValueError(f"no site is chosen by gpu_manufacturer={maker}: use constraint")
    # Snakemake gives mem_mb a default, so it counts last.
    if not any(word.startswith(("--mem=", "--mem-per")) or word == "--mem" for word in extra):
        if size := _number(resources, "mem_mb_per_cpu"):
            values["mem-per-cpu"] = f"{size}M"
        elif size := _number(resources, "mem_mb"):
            values["mem"] = f"{size}M"
    return [*(f"--{option}={value}" for option, value in values.items()), *extra]


def _text(resources: Any, name: str) -> str:
    """Returns a resource as text, or "" if it is not stated or Snakemake has yet to work it out."""
    text = str(resources.get(name) or "")
    return "" if text == "<TBD>" else text


def _number(resources: Any, name: str) -> int:
    try:
        return round(float(_text(resources, name) or 0))
    except ValueError:
        raise ValueError(f"its resource {name} must be a number") from None
