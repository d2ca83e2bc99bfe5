"""The keys of a `[[fault]]` table, and the rules for which of them go with each kind of fault."""

from typing import Annotated, Self

from pydantic import model_validator

from .fields import Drift, Duration, Fraction, Name, Period, Several, SignedDuration, Table, one_of

_KEYS_OF_KIND = {
    "kill": {"keep_jobs", "after_save", "node"},
    "pause": set(),
    "partition": {"one_way", "node"},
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
_MODES = {"jobs": ("crash", "hang"), "disk": ("lost", "torn")}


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
    nodes that go down."""
    at: Duration = 0
    """When the fault begins. With an `mtbf`, no random fault begins before this time."""
    duration: Period | None = None
    """How long the fault lasts. By default, it never ends, except that a failed `disk` is replaced
    at once."""
    mtbf: Period | None = None
    """The mean time from a repair to the next fault. The times are exponential."""
    mttr: Period | None = None
    """The mean time that a repair takes. The times are exponential. For repairs of a fixed length,
    give `duration` instead."""
    until: Period | None = None
    """When faults with an `mtbf` stop. By default, that is well after all work should be done."""
    together: bool | None = None
    """With an `mtbf`: the sites all go down and come back at the same times."""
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
    """For `nodes`: the names or types of the nodes that go down, such as `"g[1-2]"`."""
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
        return None if self.kind == "nodes" else self.share

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for key in sorted(set().union(*_KEYS_OF_KIND.values()) - _KEYS_OF_KIND[self.kind]):
            if getattr(self, key):
                raise ValueError(f"{key} does not apply to a {self.kind} fault: remove it")
        if self.site and self.sites:
            raise ValueError("give site or sites, not both")
        if self.sites == []:
            raise ValueError("sites is empty: name at least one")
        if self.mtbf is None and (self.mttr or self.until):
            raise ValueError("mttr and until go with mtbf; a scripted fault has at and duration")
        if self.mtbf and not (self.mttr or self.duration):
            raise ValueError("mtbf needs mttr, or a duration for repairs of fixed length")
        says_where = self.targets or self.share_of_sites is not None
        if not says_where and not self.mtbf and self.kind not in ("loss", "jobs"):
            share = "" if self.kind == "nodes" else ', or a share of the sites, such as "30%"'
            raise ValueError(
                f'a scripted {self.kind} fault needs site = "..." or sites = [...]{share}'
            )
        if self.kind in ("cancel", "join") and (self.duration or self.mtbf):
            raise ValueError(f"a {self.kind} happens once, at a time: remove duration and mtbf")
        if self.kind == "nodes" and (self.nodes, self.share, self.node_names).count(None) != 2:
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
