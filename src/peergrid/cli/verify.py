"""`peergrid audit` and `explain`."""

from typing import Annotated

from typer import Argument

from peergrid.scenarios.errors import RunError
from . import options
from .console import notify, say, show_table


def audit(folder: options.Folder) -> None:
    """Check from a run's history that no job was lost or run twice, and no site overfilled."""
    from peergrid.peers import records as r
    from peergrid.peers.records import State
    from peergrid.scenarios.opening import history_in
    from peergrid.scenarios.results.audit import audit

    history = history_in(folder, notify)
    if violations := audit(history):
        raise RunError("the audit failed:\n  " + "\n  ".join(map(str, violations)))
    records = history.records.count().collect()["time"].item()
    states = history.select(r.Concluded, state="state")["state"]
    still_open = states.is_in([State.QUEUED, State.RUNNING]).sum()
    each = f"{still_open:,} are still open. Each other job" if still_open else "Each job"
    say(
        f"The audit passed: {history.header.jobs:,} jobs, {records:,} records. "
        f"{each} has one outcome, none ran twice at once, and no site was over its capacity."
    )


def explain(
    folder: options.Folder,
    job: Annotated[str, Argument(metavar="HOME/JOB", help="As in jobs.csv, such as kth/1042.")],
) -> None:
    """Tell one job's story: bids, choice, moves and failures."""
    from peergrid.scenarios.opening import history_in
    from peergrid.scenarios.report.explain import tell

    show_table(["time (s)", "site", job], list(tell(history_in(folder), job)), labels=3)
