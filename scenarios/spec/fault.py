"""A `[[fault]]` table."""

from typing import Annotated, Self

from pydantic import model_validator

from .fields import Drift, Duration, Fraction, Name, Period, Several, SignedDuration, Table, one_of

_OWN_KEYS = {
    "kill": {"keep_jobs", "after_save", "node"},
    "pause": set(),
    "partition": {"one_way", "node"},
    "loss": {"rate", "duplicates", "delay"},
    "nodes": {"nodes", "share", "node_names"},
    "jobs": {"rate", "mode"},
    "disk": {"mode"},
    "clock": {"offset", "drift"},
    "cancel": {"rate"},
    "drain": set(),
    "leave": set(),
    "join": set(),
}
_MODES = {"jobs": ("crash", "hang"), "disk": ("lost", "torn")}


class FaultSpec(Table):
    name: Name | None = None
    kind: Annotated[str, one_of(_OWN_KEYS)] = "kill"
    site: Name | None = None
    sites: list[Name] | None = None
    at: Duration = 0
    duration: Period | None = None
    mtbf: Period | None = None
    mttr: Period | None = None
    until: Period | None = None
    keep_jobs: bool | None = None
    after_save: bool | None = None
    one_way: bool | None = None
    rate: Fraction | None = None
    duplicates: Fraction | None = None
    delay: Duration | None = None
    nodes: Several | None = None
    share: Fraction | None = None
    node_names: Name | None = None
    mode: Annotated[str, one_of([mode for modes in _MODES.values() for mode in modes])] | None = (
        None
    )
    node: bool | None = None
    offset: SignedDuration | None = None
    drift: Drift | None = None

    @property
    def targets(self) -> list[str]:
        return [self.site] if self.site else self.sites or []

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        for key in sorted(set().union(*_OWN_KEYS.values()) - _OWN_KEYS[self.kind]):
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
        if not self.targets and not self.mtbf and self.kind not in ("loss", "jobs"):
            raise ValueError(f'a scripted {self.kind} fault needs site = "..." or sites = [...]')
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
        for key in ("keep_jobs", "after_save", "one_way") if self.node else ():
            if getattr(self, key):
                raise ValueError(f"{key} does not apply to a whole node: remove it, or node")
        return self
