"""`peergrid submit`, `status`, `wait`, `cancel`, `logs`, `fetch` and `purge`."""

import json
import shlex
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from peergrid.scenarios.errors import InputError, RunError, some
from .console import clear, notify, say, show_table
from .live_grid import StateOption, Timeout, grid_in, seconds

if TYPE_CHECKING:
    from peergrid.scenarios.run.live.status import GridStatus, JobStatus

JOBS_SHOWN = 20
WATCH_EVERY_SECONDS = 1.0
Id = Annotated[str, Argument(metavar="ID")]


def submit(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Run with no shell.")],
    site: Annotated[
        str | None, Option(metavar="NAME", help="Its home; by default the first.")
    ] = None,
    cpus: Annotated[int, Option(metavar="N")] = 1,
    limit: Annotated[
        str, Option("--time", metavar="LIMIT", help="It is killed after this.")
    ] = "1h",
    key: Annotated[
        str | None, Option(metavar="TEXT", help="A home makes only one job for each key.")
    ] = None,
    no_rerun: Annotated[bool, Option("--no-rerun", help="Fail rather than start twice.")] = False,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="PATH", help="Copy this to the job's folder.")
    ] = None,
    outputs: Annotated[
        list[str] | None, Option("--output", metavar="PATH", help="Bring this home, for fetch.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a variable.")] = None,
    memory: Annotated[str, Option(metavar="SIZE", help="For choosing a site; not enforced.")] = "0",
    requires: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="An attribute of the site.")
    ] = None,
    queue: Annotated[str, Option(metavar="NAME")] = "",
    priority: Annotated[float, Option(metavar="X")] = 0.0,
    vo: Annotated[str, Option(metavar="VO[/GROUP]", help="Whose share it uses.")] = "",
    state: StateOption = None,
) -> None:
    """Submit a command to a live grid, and print the job's id once it is safe."""
    if bare := [setting for setting in env or () if "=" not in setting]:
        raise InputError(f"--env {bare[0]}: write NAME=VALUE")
    wanted = (term.partition("=") for term in requires or ())
    id_ = grid_in(state).submit(
        command,
        site=site,
        cpus=cpus,
        time=limit,
        key=key,
        rerun=not no_rerun,
        inputs=inputs or (),
        outputs=outputs or (),
        env=dict(setting.partition("=")[::2] for setting in env or ()),
        memory=memory,
        requires={name: value or "true" for name, _, value in wanted},
        queue=queue,
        priority=priority,
        vo=vo,
    )
    say(id_)


def status(
    watch: Annotated[bool, Option("--watch", help="Again each second, until Ctrl-C.")] = False,
    as_json: Annotated[bool, Option("--json", help="All jobs, as one line of JSON.")] = False,
    state: StateOption = None,
) -> None:
    """Show a live grid's sites and jobs."""
    grid = grid_in(state)
    while True:
        now = grid.status()
        if as_json:
            print(json.dumps(now), flush=True)
        else:
            if watch:
                clear()
            _show(now)
        if not watch:
            return
        time.sleep(WATCH_EVERY_SECONDS)


def wait(
    ids: Annotated[list[str] | None, Argument(metavar="[ID...]", help="By default, all.")] = None,
    check: Annotated[bool, Option("--check", help="Exit 1 unless they all completed.")] = False,
    timeout: Timeout = None,
    state: StateOption = None,
) -> None:
    """Wait until jobs have ended."""
    try:
        jobs = grid_in(state).wait(*ids or (), timeout=seconds(timeout))
    except TimeoutError as error:
        raise RunError(str(error)) from None
    say(_counts(jobs))
    if check and (others := [job["id"] for job in jobs if job["state"] != "completed"]):
        raise RunError(f"these did not complete: {some(others)}")


def cancel(ids: Annotated[list[str], Argument(metavar="ID...")], state: StateOption = None) -> None:
    """Cancel jobs, wherever they are."""
    grid = grid_in(state)
    grid.cancel(*ids)
    with suppress(TimeoutError, RunError):
        for job in grid.wait(*ids, timeout=3):
            say(f"{job['id']}: {job['state']}")
        return
    say("The cancel is saved. It takes effect once the job's site can be reached.")


def logs(id_: Id, state: StateOption = None) -> None:
    """Print a job's standard output and error, each to its own stream."""
    for stream, content in zip((sys.stdout, sys.stderr), grid_in(state).logs(id_), strict=True):
        stream.buffer.write(content)
        stream.flush()


def fetch(
    id_: Id,
    to: Annotated[str, Option(metavar="DIR")] = ".",
    overwrite: Annotated[bool, Option("--overwrite")] = False,
    state: StateOption = None,
) -> None:
    """Copy a job's output files from its home."""
    written = grid_in(state).fetch(id_, to, overwrite=overwrite)
    say(f"Wrote {some(map(str, written))}" if written else f"{id_} has no output files.")


def purge(
    older_than: Annotated[str, Option(metavar="AGE", help="Since they ended, such as 7d.")],
    state: StateOption = None,
) -> None:
    """Delete the logs and output files of old jobs. Their history is kept."""
    say(f"Jobs whose output was deleted: {grid_in(state).purge(older_than):,}")


def _show(now: "GridStatus") -> None:
    is_spread = any(site["copies"] for site in now["sites"])
    show_table(
        ["site", "state", "pid", "CPUs in use", "running", "queued"]
        + ["host", "copies"] * is_spread,
        [
            (
                *(s["name"], s["state"], _cell(s["pid"]), f"{s['busy_cpus']:,} of {s['cpus']:,}"),
                *(f"{s['running']:,}", f"{s['queued']:,}"),
                *[_cell(s["host"]), _cell(s["copies"])] * is_spread,
            )
            for s in now["sites"]
        ],
        labels=2,
    )
    jobs = now["jobs"]
    by_interest = sorted(jobs, key=lambda job: {"running": 2, "queued": 1}.get(job["state"], 0))
    if shown := sorted(by_interest[-JOBS_SHOWN:], key=lambda job: job["submit"]):
        show_table(["job", "state", "site", "command", "reason", "attempts"], map(_row, shown), 5)
    say(_counts(jobs) + (f". {len(shown)} are shown; --json has all" if jobs[JOBS_SHOWN:] else ""))
    notify(f"{site['name']}: {site['problem']}" for site in now["sites"] if site["problem"])


def _row(job: "JobStatus") -> Sequence[str]:
    command = " ".join(shlex.join(job["command"]).split())
    command = command if len(command) <= 40 else f"{command[:37]}..."
    return [
        *map(_cell, (job["id"], job["state"], job["site"], command, job["reason"], job["attempts"]))
    ]


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _counts(jobs: Sequence["JobStatus"]) -> str:
    states = Counter(job["state"] for job in jobs)
    return ", ".join(f"{count:,} {state}" for state, count in states.items()) or "No jobs"
