"""Builds the model in which each partition of a site may use all of that site's nodes.

A job from another site is not tied to a partition, so it can use idle nodes that home's own jobs
may not. This model shows how much of a gain from sharing a site could have by itself.
"""

from dataclasses import replace

from msgspec import structs

from peergrid.peers.grid import SiteSpec
from .setup import Setup, replanned


def with_open_partitions(setup: Setup, names: list[str]) -> Setup:
    """Return the set-up in which the partitions of these sites are open."""
    sites = [_opened(site) if site.name in names else site for site in setup.grid.sites]
    return replanned(setup, replace(setup.grid, sites=sites), setup.jobs)


def has_closed_partitions(site: SiteSpec) -> bool:
    """Return whether the site has a partition that could be opened to more of its nodes."""
    if not (cluster := site.machine.named_nodes):
        return False
    # Oversubscription belongs to the nodes of a partition, so opening it would add capacity.
    if any(partition.oversubscribe > 1 for partition in cluster.partitions):
        return False
    return any(len(partition.types) < len(cluster.types) for partition in cluster.partitions)


def _opened(site: SiteSpec) -> SiteSpec:
    cluster = site.machine.cluster
    assert cluster
    every = tuple(range(len(cluster.types)))
    partitions = tuple(structs.replace(one, types=every) for one in cluster.partitions)
    opened = structs.replace(cluster, partitions=partitions)
    return replace(site, machine=structs.replace(site.machine, cluster=opened))
