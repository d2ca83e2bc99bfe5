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
    Option(
        metavar="DIR",
        envvar="PEERGRID_STATE",
        help="Use the grid that has this state folder. The default is .peergrid.",
    ),
]
SiteArgument = Annotated[str, Argument(metavar="SITE", help="Give the name of the site.")]
Timeout = Annotated[
    str | None,
    Option(
        metavar="LIMIT", help="Stop waiting after this long, such as 10m, and exit with code 1."
    ),
]


WATCH_EVERY_SECONDS = 1.0
Ids = Annotated[
    list[str] | None,
    Argument(
        metavar="[ID...]",
        help="Name the jobs by their ids, or by a range such as north-1..50. The default is "
        "all jobs.",
    ),
]


def grid_in(state: str | None) -> "LiveGrid":
    from peergrid.scenarios.live.grid import LiveGrid

    return LiveGrid(state, notify=lambda notice: notify([notice]))


def seconds(timeout: str | None) -> float | None:
    from peergrid.policies.model import units
    from peergrid.scenarios.live.submission import amount

    return None if timeout is None else amount("--timeout", timeout, units.duration, 1e10)


def up(
    scenario: Annotated[
        str | None,
        Argument(
            metavar="[SCENARIO]",
            help="Start the sites that this scenario describes. The default is the scenario that "
            "the grid last had.",
        ),
    ] = None,
    state: StateOption = None,
    address: options.AddressOption = None,
    settings: options.SettingsOption = None,
    accept_loss: Annotated[
        list[str] | None,
        Option(
            metavar="SITE",
            help="Start this site although its journal is lost, damaged or too old. Jobs that the "
            "site no longer knows of are lost. Repeat the option for more sites.",
        ),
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
    nodes: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Give a new site this many nodes. At a site without Slurm, this is how many CPUs "
            "its jobs may take at once.",
        ),
    ] = None,
    partner: Annotated[
        list[str] | None,
        Option(
            metavar="SITE",
            help="Make this site a partner of the new one. Repeat the option for more partners. By"
            " default, the scenario's topology chooses them.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Set a scenario key of the new site, as in speed=2. Repeat the option for more "
            "keys.",
        ),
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
    command: Annotated[
        list[str],
        Argument(
            metavar="-- COMMAND...",
            help="The job runs this command or script. No shell expands it, so use sh -c '...' for"
            " pipes or wildcards.",
        ),
    ],
    site: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Submit the job at this site, which becomes its home. The default is the home of "
            "the jobs that it follows, or else the first site.",
        ),
    ] = None,
    cpus: Annotated[
        int | None, Option(metavar="N", help="Give the job this many CPUs. The default is 1.")
    ] = None,
    gpus: Annotated[
        int | None, Option(metavar="N", help="Give the job this many GPUs. The default is 0.")
    ] = None,
    nodes: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Spread the job over this many nodes. Only a Slurm site can give a job several.",
        ),
    ] = None,
    limit: Annotated[
        str | None,
        Option(
            "--time",
            metavar="LIMIT",
            help="Stop the job after it has run this long, such as 2h. By default a job has no "
            "limit, except that a Slurm site gives it the partition's default limit.",
        ),
    ] = None,
    grace: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="When the job is stopped, wait this long between SIGTERM and SIGKILL. The default"
            " is 5s.",
        ),
    ] = None,
    name: Annotated[
        str | None,
        Option(
            metavar="TEXT", help="Give the job a name, which status shows in place of its command."
        ),
    ] = None,
    array: Annotated[
        str | None,
        Option(
            metavar="1-50[%5]",
            help="Make one job for each number in a list such as 1-50, 0-100:10 or 1,3,7. Each job"
            " finds its number in $PEERGRID_TASK. With %5, at most five of the jobs run at "
            "once.",
        ),
    ] = None,
    after: Annotated[
        list[str] | None,
        Option(
            metavar="ID",
            help="Start the job only after these jobs have completed, and give it their outputs as"
            " inputs. If one of them does not complete, the job is cancelled.",
        ),
    ] = None,
    after_any: Annotated[
        list[str] | None,
        Option(
            metavar="ID",
            help="Start the job only after these jobs have ended, whether or not they completed.",
        ),
    ] = None,
    hold: Annotated[
        bool,
        Option(
            "--hold", help="Keep the job from starting until you run peergrid update --release."
        ),
    ] = False,
    chdir: Annotated[
        str | None,
        Option(
            metavar="DIR",
            help="Run the job in this folder, which the sites must share, and copy no inputs. The "
            "job gets your environment, except on a cluster that is reached through a prefix "
            "such as ssh.",
        ),
    ] = None,
    retries: Annotated[
        int | None,
        Option(
            metavar="N",
            help="If the job fails by itself, run it again up to this many times. The default is "
            "0.",
        ),
    ] = None,
    retry_delay: Annotated[
        str | None,
        Option(
            metavar="TIME", help="Wait this long before each retry. The default is not to wait."
        ),
    ] = None,
    key: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="Make the submission safe to repeat. A home makes only one job for each key, and "
            "a repeat prints the id of the first job.",
        ),
    ] = None,
    no_rerun: Annotated[
        bool,
        Option(
            "--no-rerun",
            help="Never start the job twice. If a run that may have started is lost, the job "
            "fails.",
        ),
    ] = False,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="PATH",
            help="Copy this file or folder into the folder where the job runs. Repeat the option "
            "for more inputs.",
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        Option(
            "--output",
            metavar="PATH",
            help="Bring back only this file, folder or pattern, such as '*.csv'. The job fails if "
            "it does not make it. Repeat the option for more outputs. By default, every file "
            "that the job made or changed comes back.",
        ),
    ] = None,
    stdout: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also write the job's standard output to this file. The name may use the patterns"
            " of sbatch, as in log-%j.txt.",
        ),
    ] = None,
    stderr: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help="Also write the job's standard error to this file. By default it goes to the file"
            " that --stdout names.",
        ),
    ] = None,
    env: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUE",
            help="Set a variable in the job's environment. Repeat the option for more variables. "
            "For a secret, use --export instead.",
        ),
    ] = None,
    memory: Annotated[
        str | None,
        Option(
            metavar="SIZE",
            help="Give the job this much memory, such as 4G. The job is killed if it uses more.",
        ),
    ] = None,
    requires: Annotated[
        list[str] | None,
        Option(
            metavar="NAME[=VALUE]",
            help="Run the job only at a site that has this attribute. A bare NAME means NAME=true."
            " Repeat the option for more attributes.",
        ),
    ] = None,
    export: Annotated[
        str | None,
        Option(
            metavar="NAMES|ALL|NONE",
            help="Choose which of your environment variables the job gets, as for sbatch. ALL "
            "sends secrets too, even to a remote cluster.",
        ),
    ] = None,
    queue: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Put the job in this queue, which in Slurm is a partition. The job goes only to a"
            " site that has the queue.",
        ),
    ] = None,
    account: Annotated[
        str | None,
        Option(
            metavar="NAME", help="Charge the job to this Slurm account, as sbatch --account does."
        ),
    ] = None,
    qos: Annotated[
        str | None,
        Option(metavar="NAME", help="Ask for this quality of service, as sbatch --qos does."),
    ] = None,
    constraint: Annotated[
        str | None,
        Option(
            metavar="FEATURES",
            help="Ask for nodes with these features, as sbatch --constraint does.",
        ),
    ] = None,
    priority: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Give the job this priority. A job with a higher number starts first. The default"
            " is 0, and the number may be negative.",
        ),
    ] = None,
    vo: Annotated[
        str | None,
        Option(
            metavar="VO[/GROUP]",
            help="Count the job against the share of this virtual organization, which is an "
            "account that spans sites, or of a group within it.",
        ),
    ] = None,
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
    watch: Annotated[
        bool, Option("--watch", help="Show the status again each second, until you press Ctrl-C.")
    ] = False,
    as_json: Annotated[
        bool,
        Option(
            "--json",
            help="Print the status as one line of JSON, with every matching job. The table shows "
            "only 20 jobs.",
        ),
    ] = False,
    name: Annotated[
        str | None,
        Option(
            metavar="PATTERN",
            help="Show only the jobs whose name matches this pattern, such as 'train-*'. A job "
            "without a name is matched by its command.",
        ),
    ] = None,
    state: Annotated[
        list[str] | None,
        Option(
            metavar="STATE|DIR",
            help="Show only the jobs in this state, such as failed. Repeat the option for more "
            "states. Any other value names the grid's state folder, which by default is "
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
    check: Annotated[
        bool, Option("--check", help="Exit with code 1 unless all the jobs completed.")
    ] = False,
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
    ids: Annotated[
        list[str] | None,
        Argument(
            metavar="ID...",
            help="Cancel these jobs. Give their ids, or a range such as north-1..50.",
        ),
    ] = None,
    every: Annotated[
        bool, Option("--all", help="Cancel every job that is queued or running.")
    ] = False,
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
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...",
            help="Change these jobs. Give their ids, or a range such as north-1..50.",
        ),
    ],
    limit: Annotated[
        str | None,
        Option("--time", metavar="LIMIT", help="Give the jobs this new time limit, such as 2h."),
    ] = None,
    priority: Annotated[
        float | None,
        Option(
            metavar="N",
            help="Give the jobs this priority. A job with a higher number starts first.",
        ),
    ] = None,
    hold: Annotated[
        bool, Option("--hold", help="Keep the jobs from starting until they are released.")
    ] = False,
    release: Annotated[
        bool, Option("--release", help="End the hold on the jobs, so that they may start.")
    ] = False,
    state: StateOption = None,
) -> None:
    """Change jobs that have not started, wherever they wait."""
    grid = grid_in(state)
    changed = grid.update(*ids, time=limit, priority=priority, hold=hold, release=release)
    say(f"Updated: {some(changed)}")


def retry(
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...",
            help="Queue these jobs again, unless they are open or have completed. Give their ids, "
            "or a range such as north-1..50.",
        ),
    ],
    limit: Annotated[
        str | None,
        Option(
            "--time",
            metavar="LIMIT",
            help="Give the jobs that you name this new time limit, such as 4h.",
        ),
    ] = None,
    state: StateOption = None,
) -> None:
    """Run again those of these jobs that did not complete, and what was cancelled after them."""
    again = grid_in(state).retry(*ids, time=limit)
    say(f"Queued again: {some(again)}" if again else "Each of these has completed, or is open.")


def logs(
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...",
            help="Print the logs of these jobs. Give their ids, or a range such as north-1..50.",
        ),
    ],
    follow: Annotated[
        bool,
        Option(
            "--follow", "-f", help="Keep printing the logs as they grow, until the jobs have ended."
        ),
    ] = False,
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
    ids: Annotated[
        list[str],
        Argument(
            metavar="ID...",
            help="Copy the outputs of these jobs. Give their ids, or a range such as north-1..50.",
        ),
    ],
    to: Annotated[str, Option(metavar="DIR", help="Copy the files into this folder.")] = ".",
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace files that already exist.")
    ] = False,
    state: StateOption = None,
) -> None:
    """Copy jobs' output files from their homes."""
    written = grid_in(state).fetch(ids, to, overwrite=overwrite)
    say(f"Wrote {some(map(str, written))}" if written else f"No output files: {some(ids)}")


def purge(
    older_than: Annotated[
        str,
        Option(
            metavar="AGE",
            help="Purge the jobs that ended at least this long ago, such as 7d. A purged job "
            "cannot be retried.",
        ),
    ],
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
