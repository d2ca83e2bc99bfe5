"""The commands of a live grid: first those for its sites, and then those for its jobs.

Each command calls a method of `LiveGrid` and prints the answer. A command's docstring is its help
text. The rest of peergrid is imported inside the functions, so that commands start quickly.
"""

import json
import shlex
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from peergrid.scenarios.errors import InputError, RunError, some
from . import options
from .console import clear, notify, say, show_table

if TYPE_CHECKING:
    from peergrid.scenarios.live.grid import LiveGrid
    from peergrid.scenarios.live.status import GridOverview, JobStatus, SiteStatus

StateOption = Annotated[
    str | None,
    Option(metavar="DIR", envvar="PEERGRID_STATE", help="The grid's folder; by default .peergrid."),
]
SiteArgument = Annotated[str, Argument(metavar="SITE")]
Timeout = Annotated[
    str | None, Option(metavar="LIMIT", help="Give up after this long, with exit 1.")
]


WATCH_EVERY_SECONDS = 1.0
Ids = Annotated[list[str] | None, Argument(metavar="[ID...]", help="By default, all.")]


def grid_in(state: str | None) -> "LiveGrid":
    from peergrid.scenarios.live.grid import LiveGrid

    return LiveGrid(state, notify=lambda notice: notify([notice]))


def seconds(timeout: str | None) -> float | None:
    from peergrid.policies.model import units
    from peergrid.scenarios.live.submission import amount

    return None if timeout is None else amount("--timeout", timeout, units.duration, 1e10)


def up(
    scenario: Annotated[
        str | None, Argument(metavar="[SCENARIO]", help="By default, the one that it last had.")
    ] = None,
    state: StateOption = None,
    address: options.AddressOption = None,
    settings: options.SettingsOption = None,
    accept_loss: Annotated[
        list[str] | None,
        Option(metavar="SITE", help="Go on with what is left of this site's journal."),
    ] = None,
) -> None:
    """Start a live grid, which runs real commands, or carry on with a stored one."""
    from peergrid.scenarios.spec.loading import load, parse_settings

    if settings and not scenario:
        raise InputError("--set changes a scenario: name one")
    grid = grid_in(state)
    loaded = load(scenario, set=parse_settings(settings, None)) if scenario else None
    grid.up(loaded, address=address, accept_loss=accept_loss or ())
    status = grid.overview(state=("queued", "running"))
    still_open = sum(status["counts"].values())
    stored = f" It carries on with {still_open:,} open jobs." if still_open else ""
    names = (site["name"] for site in status["sites"] if site["state"] != "damaged")
    say(f"The grid is up: {some(names)}.{stored}")


def down(state: StateOption = None) -> None:
    """Stop a live grid. Its queue is kept, and running jobs start again after the next up."""
    grid = grid_in(state)
    if sys.stdin.isatty() and (ids := grid.running_only_once()):
        confirm(f"These are not to be rerun, and would fail: {some(ids)}. Go on?", abort=True)
    grid.down()
    say("The grid is down.")


def join(
    site: SiteArgument,
    nodes: Annotated[int | None, Option(metavar="N", help="Needed for a new site.")] = None,
    partner: Annotated[
        list[str] | None, Option(metavar="SITE", help="By default, as the topology has it.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A site's key, such as speed=2."),
    ] = None,
    state: StateOption = None,
) -> None:
    """Add a site to a live grid, or bring back one that has drained or left."""
    from peergrid.scenarios.spec.loading import parse_settings

    keys = parse_settings(settings, None) | ({} if nodes is None else {"nodes": nodes})
    grid_in(state).join(site, set=keys, partners=partner or ())
    say(f"{site} is up.")


def drain(site: SiteArgument, state: StateOption = None) -> None:
    """Let a site finish its running jobs, and start no more."""
    grid_in(state).drain(site)
    say(f"{site} starts no more jobs. To undo that: peergrid join {site}")


def resume(site: SiteArgument, state: StateOption = None) -> None:
    """Let a Slurm site go on, after its login was refused or its pilots were cancelled."""
    grid_in(state).resume(site)
    say(f"{site} may call its cluster again. To see how that goes: peergrid status")


def leave(site: SiteArgument, timeout: Timeout = None, state: StateOption = None) -> None:
    """Drain a site, wait for its jobs, and take it out of the grid."""
    try:
        grid_in(state).leave(site, timeout=seconds(timeout))
    except TimeoutError as error:
        raise RunError(f"{error}. {site} goes on draining: run leave again, or join") from None
    say(f"{site} has left.")


def submit(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="Run with no shell.")],
    site: Annotated[
        str | None, Option(metavar="NAME", help="Its home; by default the first.")
    ] = None,
    cpus: Annotated[int | None, Option(metavar="N", help="By default, 1.")] = None,
    gpus: Annotated[int | None, Option(metavar="N")] = None,
    nodes: Annotated[int | None, Option(metavar="N", help="Only a Slurm site has several.")] = None,
    limit: Annotated[
        str | None, Option("--time", metavar="LIMIT", help="It is stopped after this.")
    ] = None,
    grace: Annotated[
        str | None, Option(metavar="TIME", help="From SIGTERM to SIGKILL (5s).")
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT")] = None,
    array: Annotated[
        str | None,
        Option(metavar="1-50[%5]", help="A job for each number, in $PEERGRID_TASK; 5 at once."),
    ] = None,
    after: Annotated[
        list[str] | None, Option(metavar="ID", help="Once that has completed, with its outputs.")
    ] = None,
    after_any: Annotated[
        list[str] | None, Option(metavar="ID", help="Once that has ended, in any way.")
    ] = None,
    hold: Annotated[bool, Option("--hold", help="Until peergrid update --release.")] = False,
    chdir: Annotated[
        str | None, Option(metavar="DIR", help="Run there, with your environment.")
    ] = None,
    retries: Annotated[
        int | None, Option(metavar="N", help="Run it again after an exit with an error.")
    ] = None,
    retry_delay: Annotated[
        str | None, Option(metavar="TIME", help="Wait this long before each retry.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar="TEXT", help="A home makes only one job for each key.")
    ] = None,
    no_rerun: Annotated[bool, Option("--no-rerun", help="Fail rather than start twice.")] = False,
    inputs: Annotated[
        list[str] | None, Option("--input", metavar="PATH", help="Copy this to the job's folder.")
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option("--output", metavar="PATH", help="Bring only this home, or a pattern."),
    ] = None,
    stdout: Annotated[
        str | None, Option(metavar="FILE", help="Write its output here too, as in log-%j.txt.")
    ] = None,
    stderr: Annotated[
        str | None, Option(metavar="FILE", help="Its errors; by default with --stdout.")
    ] = None,
    env: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="Set a variable.")] = None,
    memory: Annotated[
        str | None, Option(metavar="SIZE", help="Such as 4G. It is killed above it.")
    ] = None,
    requires: Annotated[
        list[str] | None, Option(metavar="NAME[=VALUE]", help="An attribute of the site.")
    ] = None,
    export: Annotated[
        str | None, Option(metavar="NAMES|ALL|NONE", help="Which of your variables it gets.")
    ] = None,
    queue: Annotated[str | None, Option(metavar="NAME", help="In Slurm, a partition.")] = None,
    account: Annotated[str | None, Option(metavar="NAME", help="Who pays, in Slurm.")] = None,
    qos: Annotated[str | None, Option(metavar="NAME", help="As for sbatch.")] = None,
    constraint: Annotated[str | None, Option(metavar="FEATURES", help="As for sbatch.")] = None,
    priority: Annotated[float | None, Option(metavar="X")] = None,
    vo: Annotated[str | None, Option(metavar="VO[/GROUP]", help="Whose share it uses.")] = None,
    state: StateOption = None,
) -> None:
    """Submit a command or a script to a live grid, and print the job's id once it is safe."""
    if bare := [setting for setting in env or () if "=" not in setting]:
        raise InputError(f"--env {bare[0]}: write NAME=VALUE")
    wanted = (term.partition("=") for term in requires or ())
    id_ = grid_in(state).submit(
        command,
        site=site,
        cpus=cpus,
        gpus=gpus,
        nodes=nodes,
        grace=grace,
        name=name,
        array=array,
        after=[id_ for ids in after or () for id_ in ids.split(",")],
        after_any=[id_ for ids in after_any or () for id_ in ids.split(",")],
        hold=hold or None,
        retry_delay=retry_delay,
        chdir=chdir,
        retries=retries,
        time=limit,
        key=key,
        rerun=False if no_rerun else None,
        inputs=inputs or (),
        outputs=outputs or (),
        stdout=stdout,
        stderr=stderr,
        env=dict(setting.partition("=")[::2] for setting in env or ()),
        memory=memory,
        requires={name: value or "true" for name, _, value in wanted},
        queue=queue,
        priority=priority,
        vo=vo,
        account=account,
        qos=qos,
        constraint=constraint,
        export=export,
    )
    say(id_)


def status(
    ids: Ids = None,
    watch: Annotated[bool, Option("--watch", help="Again each second, until Ctrl-C.")] = False,
    as_json: Annotated[bool, Option("--json", help="All jobs, as one line of JSON.")] = False,
    name: Annotated[
        str | None, Option(metavar="PATTERN", help="Only jobs with such a name, as in 'train-*'.")
    ] = None,
    state: Annotated[
        list[str] | None,
        Option(
            metavar="STATE|DIR",
            help="Only jobs in a state, such as failed. Or the grid's folder; by default "
            "$PEERGRID_STATE, or else .peergrid.",
        ),
    ] = None,
) -> None:
    """Show a live grid's sites and jobs."""
    folder, states = _folder_and_states(state or ())
    grid = grid_in(folder)
    while True:
        if as_json:
            print(json.dumps(grid.status(*ids or (), state=states, name=name)), flush=True)
        else:
            now = grid.overview(*ids or (), state=states, name=name)
            if watch:
                clear()
            _show(now)
        if not watch:
            return
        time.sleep(WATCH_EVERY_SECONDS)


def wait(
    ids: Ids = None,
    check: Annotated[bool, Option("--check", help="Exit 1 unless they all completed.")] = False,
    timeout: Timeout = None,
    state: StateOption = None,
) -> None:
    """Wait until jobs have ended."""
    grid, ids = grid_in(state), ids or []
    try:
        grid.wait_until_ended(*ids, timeout=seconds(timeout))
    except TimeoutError as error:
        raise RunError(str(error)) from None
    say(_counts(counts := grid.overview(*ids)["counts"]))
    if check and (others := counts.keys() - {"completed"}):
        jobs = grid.status(*ids, state=others)["jobs"]
        raise RunError(f"these did not complete: {some(job['id'] for job in jobs)}")


def cancel(
    ids: Annotated[list[str] | None, Argument(metavar="ID...")] = None,
    every: Annotated[bool, Option("--all", help="Every open job.")] = False,
    state: StateOption = None,
) -> None:
    """Cancel jobs, wherever they are."""
    if bool(ids) == every:
        raise InputError("name the jobs to cancel, or give --all")
    grid = grid_in(state)
    were_open = grid.cancel(*ids or (), all=every)
    if not (ids := ids or were_open):
        say("No job is open.")
        return
    with suppress(TimeoutError, RunError):
        grid.wait_until_ended(*ids, timeout=3)
        now = grid.overview(*ids)
        each = "\n".join(f"{job['id']}: {job['state']}" for job in now["jobs"])
        say(each if _shows_all(now) else _counts(now["counts"]))
        return
    say("The cancel is saved. It takes effect once the job has stopped, and its site has said so.")


def update(
    ids: Annotated[list[str], Argument(metavar="ID...")],
    limit: Annotated[str | None, Option("--time", metavar="LIMIT", help="A new limit.")] = None,
    priority: Annotated[float | None, Option(metavar="N", help="Higher goes first.")] = None,
    hold: Annotated[bool, Option("--hold", help="Keep them from starting.")] = False,
    release: Annotated[bool, Option("--release", help="End a hold.")] = False,
    state: StateOption = None,
) -> None:
    """Change jobs that have not started, wherever they wait."""
    grid = grid_in(state)
    changed = grid.update(*ids, time=limit, priority=priority, hold=hold, release=release)
    say(f"Updated: {some(changed)}")


def retry(
    ids: Annotated[list[str], Argument(metavar="ID...")],
    limit: Annotated[str | None, Option("--time", metavar="LIMIT", help="A new limit.")] = None,
    state: StateOption = None,
) -> None:
    """Run again those of these jobs that did not complete, and what was cancelled after them."""
    again = grid_in(state).retry(*ids, time=limit)
    say(f"Queued again: {some(again)}" if again else "Each of these has completed, or is open.")


def logs(
    ids: Annotated[list[str], Argument(metavar="ID...")],
    follow: Annotated[bool, Option("--follow", "-f", help="Until the jobs have ended.")] = False,
    state: StateOption = None,
) -> None:
    """Print jobs' standard output and error, each to its own stream, one job after another."""
    grid, problems, last = grid_in(state), [], b"\n"
    for id_ in (jobs := grid.ids(*ids)):
        if jobs[1:]:  # Headings go to standard error, so that a pipe gets only what the jobs wrote.
            line_end = "" if last == b"\n" else "\n"
            print(f"{line_end}==> {id_} <==", file=sys.stderr, flush=True)
            last = b"\n"
        try:
            for contents in grid.follow(id_) if follow else grid.stream(id_):
                for stream, content in zip((sys.stdout, sys.stderr), contents, strict=True):
                    stream.buffer.write(content)
                    stream.flush()
                    last = content[-1:] or last
        except RunError as error:  # An error such as a purged log must not hide the later logs.
            problems.append(str(error))
    if len(problems) > 1:
        raise RunError(f"{problems[0]}\n{len(problems) - 1:,} more could not be shown")
    if problems:
        raise RunError(problems[0])


def fetch(
    ids: Annotated[list[str], Argument(metavar="ID...")],
    to: Annotated[str, Option(metavar="DIR")] = ".",
    overwrite: Annotated[bool, Option("--overwrite")] = False,
    state: StateOption = None,
) -> None:
    """Copy jobs' output files from their homes."""
    written = grid_in(state).fetch(ids, to, overwrite=overwrite)
    say(f"Wrote {some(map(str, written))}" if written else f"No output files: {some(ids)}")


def purge(
    older_than: Annotated[str, Option(metavar="AGE", help="Since they ended, such as 7d.")],
    state: StateOption = None,
) -> None:
    """Delete the logs and output files of old jobs. Their history is kept."""
    say(f"Jobs whose output was deleted: {grid_in(state).purge(older_than):,}")


def _folder_and_states(values: Sequence[str]) -> tuple[str | None, list[str]]:
    """Sorts the values of `--state`, which here may name job states as well as the folder."""
    from peergrid.scenarios.live.selection import ENDED, OPEN

    folders, states = [], []
    for value in values:
        names = value.lower().split(",")
        if {*names} <= {*OPEN, *ENDED} and not Path(value, "grid.json").exists():
            states += names
        else:
            folders.append(value)
    for folder in folders:
        if not Path(folder).exists():
            known = ", ".join(OPEN + ENDED)
            raise InputError(
                f"{folder}: there is no grid here, and a job's state is one of {known}"
            )
    return folders[-1] if folders else None, states


def _show(now: "GridOverview") -> None:
    is_spread = any(site["copies"] for site in now["sites"])
    headings = ["site", "state", "pid", "CPUs in use", "running", "queued"]
    if is_spread:
        headings += ["host", "copies"]
    show_table(headings, [_site_row(site, is_spread) for site in now["sites"]], labels=2)
    if jobs := now["jobs"]:
        headings = ["job", "state", "site", "time", "limit", "command", "notes"]
        show_table(headings, map(_job_row, jobs), labels=len(headings))
    shown = "" if _shows_all(now) else f". {len(jobs)} are shown; --json has all"
    say(_counts(now["counts"]) + shown)
    notify(f"{site['name']}: {site['problem']}" for site in now["sites"] if site["problem"])


def _site_row(site: "SiteStatus", is_spread: bool) -> Sequence[str]:
    row = [
        site["name"],
        site["state"],
        _cell(site["pid"]),
        f"{site['busy_cpus']:,} of {site['cpus']:,}",
        f"{site['running']:,}",
        f"{site['queued']:,}",
    ]
    if is_spread:
        row += [_cell(site["host"]), _cell(site["copies"])]
    return row


def _job_row(job: "JobStatus") -> Sequence[str]:
    command = job["name"] or " ".join(shlex.join(job["command"]).split())
    command = command if len(command) <= 40 else f"{command[:37]}..."
    notes = [
        job["reason"],
        job["waits_for"] and f"waits for {job['waits_for']}",
        job["attempts"] > 1 and f"{job['attempts']} attempts",
        job["cpu_time"] is not None and f"CPU {_duration(job['cpu_time'])}",
        job["peak_memory"] and f"memory {job['peak_memory'] / 2**20:,.0f}M",
    ]
    return [
        job["id"],
        job["state"],
        _cell(job["site"]),
        _duration(job["elapsed"]),
        _duration(job["time_limit"]) or "none",
        command,
        "; ".join(str(note) for note in notes if note),
    ]


def _duration(seconds: float | None) -> str:
    """As squeue writes it: 0:05, 1:30:00 or 2-12:00:00."""
    if seconds is None:
        return ""
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    start = f"{days}-{hour:02}:{minute:02}" if days else f"{hour}:{minute:02}" if hour else minute
    return f"{start}:{second:02}"


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _shows_all(now: "GridOverview") -> bool:
    return len(now["jobs"]) == sum(now["counts"].values())


def _counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in counts.items()) or "No jobs"
