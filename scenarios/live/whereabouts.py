"""What `submit` says of where a job with a cluster's names or Slurm's options can go."""

from collections.abc import Iterator

from msgspec import structs

from peergrid.policies.model.job import PLAIN, Job
from peergrid.policies.model.sbatch.options import (
    ADVICE_AT_HOME,
    CPUS,
    MEMORY,
    TASKS,
    TUNING,
    from_words,
)
from peergrid.scenarios.errors import some
from .state import Roster

_ONLY_IN_SLURM = {*TUNING, *ADVICE_AT_HOME, "qos", "wckey"}


def whereabouts(job: Job, home: int, roster: Roster) -> Iterator[str]:
    terms = job.terms or PLAIN
    amounts, options = {*TASKS, *CPUS, *MEMORY}, from_words(terms.sbatch)
    if options.keys() <= amounts and not terms.needs_slurm:
        return
    from .roster import layout_of  # which is slow to import

    grid = layout_of(roster, None, []).grid
    job = structs.replace(job, home=home, speed=grid.sites[home].machine.speed)
    sites = [grid.sites[site] for site in (roster.present if grid.protocol.shares_jobs else [home])]
    if not (able := [site for site in sites if site.machine.can_run(job)]):
        return  # its home refuses it, and says why
    if reasons := [f"{s.name}: {why}" for s in sites if (why := s.machine.obstacle(job))]:
        yield f"it can run only at {some([site.name for site in able])} ({some(reasons)})"
    has_qos = any(qos.name == terms.qos for site in able for qos in site.rules.accounting.qos)
    only_in_slurm = _ONLY_IN_SLURM - {"qos"} if has_qos else _ONLY_IN_SLURM
    unheeded = [f"--{name}" for name in options if name in only_in_slurm]
    if unheeded and (names := [site.name for site in able if not site.batch_system]):
        yield f"these options are ignored at {some(names)}, which has no Slurm: {some(unheeded)}"
