"""Carries out `up`, `down`, `join` and `leave`: the commands that start and end processes.

Each of these commands holds the state folder's lock while it works, and returns notices for the
user. A command that fails or is cut short may simply be run again.
"""

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from msgspec import structs

from peergrid.peers.live.client import Client, Cluster
from peergrid.peers.live.requests import Layout, SiteStart, as_file
from peergrid.peers.outcome import EngineError
from peergrid.scenarios.errors import InputError, RunError, some
from peergrid.scenarios.setup.actor_memory import check_memory
from .connection import Connection, recovery_advice, user_errors
from .state import GridConfig, Member, StateFolder, is_state

if TYPE_CHECKING:
    from peergrid.scenarios.spec.schema import Scenario

_BYTES_PER_PEER = 125 * 10**6  # This covers a peer's actor and its watchdog.


def up(
    state: StateFolder, scenario: "Scenario | None", cluster: str | None, losses: Sequence[str] = ()
) -> list[str]:
    """Starts the grid, or replaces its lost actors if the grid is already up.

    The sites in `losses` go on with what is left of their journals.
    """
    from .clusters import ClusterHardware
    from .layout import config_for, layout_of

    hardware = ClusterHardware(state.path)

    def planned(notices: list[str]) -> tuple[GridConfig, Layout]:
        earlier = state.config() if is_state(state.path) or not scenario else None
        config = config_for(scenario, earlier, notices, hardware) if scenario else state.config()
        accepted = frozenset(map(config.number, losses))
        return config, replace(layout_of(config, None, notices), accepted_losses=accepted)

    cluster = cluster or os.environ.get("RAY_ADDRESS")
    joined = None if cluster == "local" else cluster or None
    # The grid is planned once before its folder is made, so that bad input leaves nothing behind.
    _, layout = planned([])
    if not joined:
        check_memory(len(layout.peers), _BYTES_PER_PEER, "use fewer sites")
    state.claim()
    with state.locked(), user_errors():
        notices: list[str] = []
        config, layout = planned(notices)
        if (client := state.client()) and client.is_answered():
            if config.scenario != state.config().scenario:
                raise InputError(f"{state.shown} is up with another scenario: run peergrid down")
            # A journal that has lost records may not know of every grant that is still in force.
            if losses:
                raise InputError("--accept-loss needs the grid to be down: run peergrid down")
            notices += _configure(state, client, config, layout)  # This replaces any lost actors.
            return [*notices, "it was up already"]
        if client:
            _clean_up(state, client)
        client = Client.of_new_run(state.path, joined)
        config.identity = config.identity or secrets.token_hex(8)
        try:
            state.save(config)
            state.save(client.address)
            client.start()
            client.check_labels(layout)
            notices += _configure(state, client, config, layout)
        except BaseException:
            if client.address.socket.exists() and client.is_answered():
                client.close()
            _clean_up(state, client)
            raise
        return notices


def down(state: StateFolder) -> list[str]:
    """Stops the sites, ends every process and batch job, and makes each journal a single file."""
    state.config()
    with state.locked():
        sites, notices = Connection(state), []
        if not (client := sites.client):
            return ["it was down already", *_withdraw(state, sites.config.present)]
        try:
            if client.is_answered():
                notices += _stop_sites(sites)
                with user_errors():
                    client.close()
            elif cluster := client.address.cluster:
                notices.append(f"no answer from {cluster}: if it runs, so may the sites")
        finally:
            _clean_up(state, client)
        sites.client = None
        sites.seal()
        return [*notices, *_withdraw(state, sites.config.present)]


def _withdraw(state: StateFolder, sites: Sequence[int], for_good: bool = False) -> list[str]:
    """Ends these sites' batch jobs.

    A site normally ends its own batch jobs as it stops, but a site that is killed cannot.
    """
    if not (clusters := [site for site in sites if site in state.config().clusters]):
        return []
    from .layout import layout_of

    config = state.config()
    layout = replace(layout_of(config, dict(os.environ), []), identity=config.identity)
    notices = []
    for site in clusters:
        try:
            Cluster.withdraw(layout, site, state.path, may_repeat=not for_good)
        except EngineError as error:
            notices.append(str(error))
    return notices


def resume(state: StateFolder, name: str) -> None:
    """Lets a Slurm site call its cluster again, after a refused login or cancelled pilots.

    A *pilot* is a batch job that a site submits to get nodes for the grid's jobs. The saved reason
    for stopping is cleared on this machine, and also at the site, which may be on another machine.
    """
    from .clusters import cluster_of

    sites = Connection(state)
    if (site := sites.config.number(name)) not in sites.config.clusters:
        raise InputError(f"{name} is not a Slurm site. To end a drain, run peergrid join {name}")
    cluster_of(sites.config.scenario["site"][site], state.path).resume(state.path, site)
    if sites.client:
        sites.tell(site, "resume")


def _stop_sites(sites: Connection) -> list[str]:
    try:
        silent = sites.shut_down(sites.config.present)
    except (RunError, EngineError) as error:
        return [str(error)]
    return [f"these did not answer, and were killed: {some(silent)}"] if silent else []


def join(
    state: StateFolder, name: str, keys: Mapping[str, object], partners: Sequence[str]
) -> list[str]:
    """Adds a site, or lets a site that has drained or left take jobs again."""
    from .layout import with_site

    state.config()
    with state.locked():
        sites, notices = Connection(state), []
        config = sites.config
        if name not in config.names or config.number(name) not in config.present:
            notices = _change(sites, with_site(config, name, keys, partners))
        elif keys or partners:
            raise InputError(f"{name} is in the grid already. To change it, let it leave first")
        sites = Connection(state)
        sites.tell(sites.config.number(name), "set_mode", "up")
        return notices


def remove(state: StateFolder, name: str) -> list[str]:
    """Takes a site out of the grid. The site must have no jobs left."""
    with state.locked():
        sites = Connection(state)
        members = [
            structs.replace(member, has_left=True) if member.name == name else member
            for member in sites.config.members
        ]
        return _change(sites, structs.replace(sites.config, members=members))


def _change(sites: Connection, config: GridConfig) -> list[str]:
    """Applies a config to a running grid, starting the new sites and stopping those that left."""
    from .layout import layout_of

    client = sites.running_client()
    config = structs.replace(config, version=config.version + 1)
    notices: list[str] = []
    layout = layout_of(config, None, notices)
    with user_errors():
        client.check_labels(layout)  # This comes first, so that a refusal changes nothing.
        leaving = sorted(set(sites.config.present) - set(config.present))
        sites.shut_down(leaving)
        notices += _withdraw(sites.state, leaving, for_good=True)
        sites.state.save(config)
        notices += _configure(sites.state, client, config, layout)
    return notices


def _configure(state: StateFolder, client: Client, config: GridConfig, layout: Layout) -> list[str]:
    """Applies a layout, and saves where each site's journal is and how far that journal has got.

    If a site's journal cannot be trusted, a notice says so, and the other sites carry on.
    """
    config.metrics = dict(layout.grid.metrics)
    notices, unsound = client.spread(as_file(config)), []
    found = client.configure(replace(layout, identity=config.identity))
    for site, start in found.items():
        if isinstance(start, SiteStart):
            notices += _remarks(config.members[site], start)
            config.members[site].host, config.members[site].mark = start.host, start.mark
        else:
            unsound.append(
                f"{config.names[site]} is not up: {recovery_advice(state, config, site, start)}"
            )
    state.save(config)
    client.spread(as_file(config))
    if len(unsound) == len(found):
        raise RunError("\n  ".join(unsound))
    return [*notices, *unsound]


def _remarks(member: Member, start: SiteStart) -> Iterator[str]:
    if start.is_displaced:
        yield f"{member.name} is not on a node with its node_labels, so it hands its jobs on"
    if start.has_broken_tie:
        yield (
            f"{member.name} has gone on with half of the nodes that kept its journal. "
            "If the others went on without these, under an earlier Ray, it lacks what they saved"
        )


def _clean_up(state: StateFolder, client: Client) -> None:
    client.clean_up()
    state.forget_address()
