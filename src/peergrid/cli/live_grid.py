"""`peergrid up`, `down`, `join`, `drain` and `leave`."""

import sys
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, confirm

from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.spec.loading import parse_settings
from . import options
from .console import notify, say

if TYPE_CHECKING:
    from peergrid.scenarios.live.grid import LiveGrid

StateOption = Annotated[
    str | None,
    Option(metavar="DIR", envvar="PEERGRID_STATE", help="The grid's folder; by default .peergrid."),
]
SiteArgument = Annotated[str, Argument(metavar="SITE")]
Timeout = Annotated[
    str | None, Option(metavar="LIMIT", help="Give up after this long, with exit 1.")
]


def grid_in(state: str | None) -> "LiveGrid":
    from peergrid.scenarios.live.grid import LiveGrid

    return LiveGrid(state, notify=lambda notice: notify([notice]))


def seconds(timeout: str | None) -> float | None:
    from peergrid.scenarios import units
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
    from peergrid.scenarios.spec.loading import load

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
