"""The keys of a `[[fault]]` table, and the rules for which of them go with each kind of fault."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Discriminator, Tag, field_validator, model_validator

from .energy import Date
from .fields import (
    Drift,
    Duration,
    File,
    Fraction,
    Name,
    Period,
    Several,
    SignedDuration,
    Table,
    number_or_text,
    one_of,
)
from .moments import LaterMoment, Moment

_KEYS_OF_KIND = {
    "kill": {"keep_jobs", "after_save", "node"},
    "pause": set(),
    "partition": {"one_way", "node"},
    "cut": {"links"},
    "loss": {"rate", "duplicates", "delay"},
    "nodes": {"nodes", "node_names"},
    "jobs": {"rate", "mode"},
    "disk": {"mode"},
    "clock": {"offset", "drift"},
    "cancel": {"rate"},
    "drain": set(),
    "leave": set(),
    "join": set(),
}
KINDS = tuple(_KEYS_OF_KIND)
# The other kinds are worked out before the run, for sites that must be known by then.
_KINDS_FOR_ROLES = ("kill", "pause", "partition", "loss", "jobs", "cancel", "drain")
_MODES = {"jobs": ("crash", "hang"), "disk": ("lost", "torn")}
_DateOrDuration = Annotated[
    Annotated[Duration, Tag("<duration>")] | Annotated[Date, Tag("<date>")],
    Discriminator(
        lambda value: "<date>" if re.match(r"\d+[-/.]\d+[-/.]", str(value)) else "<duration>"
    ),
    number_or_text("date or duration", "2024-01-31 17:00", "30d"),
]


class FailureRow(Table):
    """One recorded failure, for a `trace` that is written in the scenario itself."""

    site: Name | None = None
    """The site that failed, or whose node failed."""
    node: Name | None = None
    """The node that failed."""
    start: Moment
    """When the failure began."""
    end: Moment | None = None
    """When it ended. By default, it never did."""

    @model_validator(mode="after")
    def _is_in_order(self) -> Self:
        if self.end is not None and self.end < self.start:
            raise ValueError("the failure ends before it starts")
        return self


_FileOrRows = Annotated[
    Annotated[File, Tag("<file>")] | Annotated[list[FailureRow], Tag("<rows>")],
    Discriminator(lambda value: "<rows>" if isinstance(value, list) else "<file>"),
]


class FaultSpec(Table):
    """Something that goes wrong. It strikes once, at the time `at`, or again and again if it has an
    `mtbf`. See docs/simulate/faults.md."""

    name: Name | None = None
    """A name by which `--set fault.NAME.KEY=VALUE` and `--vary` can find the fault."""
    kind: Annotated[str, one_of(_KEYS_OF_KIND)] = "kill"
    """What happens."""
    site: Name | None = None
    """The site that the fault strikes, or a service such as `pool` or `central`. A `loss` that
    names no site strikes the whole network. Any other fault that names no site strikes each site
    independently."""
    sites: list[Name] | None = None
    """Several sites or services, in place of `site`."""
    share: Fraction | None = None
    """The share of the sites that the fault strikes, such as `"30%"`. They are drawn by the seed,
    from among `sites` if those are named. For `nodes`, it is instead the share of each site's
    nodes that go down. For `cut`, it is the share of the links."""
    role: Name | None = None
    """In place of `site`: the fault strikes the sites whose protocol has this `self.site.role` when
    the fault begins, such as `"leader"`."""
    at: Moment = 0
    """When the fault begins. With an `mtbf`, no random fault begins before this time."""
    duration: Period | None = None
    """How long the fault lasts. By default, it never ends, except that a failed `disk` is replaced
    at once."""
    mtbf: Period | None = None
    """The mean time from a repair to the next fault. The times are exponential."""
    mttr: Period | None = None
    """The mean time that a repair takes. The times are exponential. For repairs of a fixed length,
    give `duration` instead."""
    until: LaterMoment | None = None
    """When faults with an `mtbf` or a `trace` stop. With an `mtbf`, that is by default well after
    all work should be done."""
    together: bool | None = None
    """With an `mtbf`: the sites all go down and come back at the same times."""
    trace: _FileOrRows | None = None
    """A file of recorded failures: a table of site or node, start and end. A short trace
    may instead be a list of such rows."""
    trace_start: _DateOrDuration | None = None
    """The date in the `trace` that stands for the scenario's time zero, or how far into the trace
    that time is, such as `"30d"`."""
    trace_nodes: Several | None = None
    """How many nodes the machine of the `trace` had, including those that never failed."""
    links: list[list[Name]] | None = None
    """For `cut`: the links that are cut, each as its two ends, such as `[["a", "b"]]`."""
    keep_jobs: bool | None = None
    """For `kill`: only the site's scheduler dies, so its jobs and transfers go on."""
    after_save: bool | None = None
    """For `kill`: the fault strikes at the first moment when the site has saved a record and not
    yet sent a message."""
    one_way: bool | None = None
    """For `partition`: only the messages that these sites send are lost."""
    rate: Fraction | None = None
    """For `loss`, the share of messages that are lost. For `jobs` and `cancel`, the share of jobs
    that are struck. By default, all jobs are struck."""
    duplicates: Fraction | None = None
    """For `loss`: the share of messages that are sent twice."""
    delay: Duration | None = None
    """For `loss`: the most that is added to a message's latency."""
    nodes: Several | None = None
    """For `nodes`: how many nodes go down. They are drawn at random."""
    node_names: Name | None = None
    """For `nodes`: the names, types or partitions of the nodes that go down, such as `"g[1-2]"`."""
    mode: Annotated[str, one_of([mode for modes in _MODES.values() for mode in modes])] | None = (
        None
    )
    """For `jobs`: whether a job that is struck will `crash`, or `hang` until its time limit. For
    `disk`: whether the journals on the disk are `lost` or `torn`. A torn journal loses only its
    last write."""
    node: bool | None = None
    """For `kill` and `partition`: the fault strikes the site's whole Ray node, including the copies
    of other sites' journals that the node keeps."""
    offset: SignedDuration | None = None
    """For `clock`: how far the wall clock is wrong, such as `"-5m"`."""
    drift: Drift | None = None
    """For `clock`: how much too fast the clocks run, such as `"2%"` or `"-2%"`."""

    @property
    def targets(self) -> list[str]:
        return [self.site] if self.site else self.sites or []

    @property
    def share_of_sites(self) -> float | None:
        return None if self.kind in ("nodes", "cut") else self.share

    @property
    def says_where(self) -> bool:
        has_share = self.share is not None and self.kind != "nodes"
        return bool(self.targets or self.role or self.links or has_share)

    @property
    def says_how_many(self) -> bool:
        """Whether a `nodes` fault has a key for the nodes that go down."""
        return bool(self.nodes or self.node_names or self.share is not None)

    @property
    def trace_file(self) -> Path | None:
        return self.trace if isinstance(self.trace, Path) else None

    @property
    def singles_out_nodes(self) -> bool:
        return bool(self.node_names or (self.trace and self.kind == "nodes"))

    @field_validator("links", mode="before")
    @classmethod
    def _are_pairs(cls, links: object) -> object:
        pairs = links if isinstance(links, list | tuple) and links else [None]
        if links is not None and not all(
            isinstance(p, list | tuple) and len(p) == 2 for p in pairs
        ):
            raise ValueError('give each link as its two ends, like [["a", "b"], ["b", "c"]]')
        return links

    def _check_role(self) -> None:
        if self.kind not in _KINDS_FOR_ROLES or self.node:
            what = "a fault of a whole node" if self.node else f"a {self.kind} fault"
            kinds = ", ".join(_KINDS_FOR_ROLES)
            raise ValueError(f"{what} cannot strike a role: name a site, or use one of {kinds}")
        if self.targets or self.trace or self.share is not None:
            raise ValueError(
                "role says which sites are struck: remove site, sites, share and trace"
            )

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for key in sorted(set().union(*_KEYS_OF_KIND.values()) - _KEYS_OF_KIND[self.kind]):
            if getattr(self, key):
                raise ValueError(f"{key} does not apply to a {self.kind} fault: remove it")
        if self.site and self.sites:
            raise ValueError("give site or sites, not both")
        if self.sites == []:
            raise ValueError("sites is empty: name at least one")
        if self.mtbf is None and (self.mttr or (self.until and not self.trace)):
            raise ValueError("mttr and until go with mtbf; a scripted fault has at and duration")
        if self.mtbf and not (self.mttr or self.duration):
            raise ValueError("mtbf needs mttr, or a duration for repairs of fixed length")
        if self.role:
            self._check_role()
        if self.links and self.targets:
            raise ValueError("give links or sites, not both")
        if not (self.says_where or self.mtbf or self.trace or self.kind in ("loss", "jobs")):
            if self.kind == "cut":
                raise ValueError('a scripted cut needs links = [["a", "b"]], or a share of them')
            share = "" if self.kind == "nodes" else ', or a share of the sites, such as "30%"'
            raise ValueError(
                f'a scripted {self.kind} fault needs site = "..." or sites = [...]{share}'
            )
        if self.kind in ("cancel", "join") and (self.duration or self.mtbf):
            raise ValueError(f"a {self.kind} happens once, at a time: remove duration and mtbf")
        sizes = 3 - (self.nodes, self.share, self.node_names).count(None)
        if self.kind == "nodes" and (sizes > 1 or not (sizes or self.trace)):
            raise ValueError(
                'a nodes fault needs either nodes = 8 or share = "25%" or node_names = "g[1-2]"'
            )
        if self.kind == "loss" and self.rate is None and not (self.duplicates or self.delay):
            raise ValueError("a loss fault needs a rate, duplicates or a delay")
        if self.mode and self.mode not in (modes := _MODES[self.kind]):
            raise ValueError(f"the mode of a {self.kind} fault is {' or '.join(modes)}")
        if self.kind == "clock" and not (self.offset or self.drift):
            raise ValueError(
                'a clock fault needs an offset, such as "-5m", or a drift, such as "2%"'
            )
        for key in ("keep_jobs", "after_save", "one_way"):
            if self.node and getattr(self, key):
                raise ValueError(f"{key} does not apply to a whole node: remove it, or node")
        return self

    @model_validator(mode="after")
    def _suits_a_trace(self) -> Self:
        if self.trace == []:
            raise ValueError("trace is empty: name a file, or list some failures")
        if not self.trace and (self.trace_start is not None or self.trace_nodes):
            raise ValueError('trace_start and trace_nodes go with trace = "FILE"')
        if self.trace and self.mtbf:
            raise ValueError("give a trace or an mtbf, not both")
        if self.trace and self.kind in ("cancel", "join"):
            raise ValueError(f"a {self.kind} happens once, at a time: remove trace")
        return self
