"""The study `agreements`: GRUBER's trials, under each kind of agreement and each site selector.

GRUBER is a grid broker by Dumitrescu and Foster. In its trials, one host (1x1K) or each of four
hosts (4x1K) submits 1,000 one-hour jobs to 15 sites that sometimes fail. An agreement (`sla`) says
how strictly a site enforces its shares, and a selector is the rule by which the broker picks a
site. The table's headings are GRUBER's own.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from peergrid.policies.model.shares.division import SLAS
from peergrid.policies.protocols.selectors import SELECTORS
from peergrid.scenarios.spec.schema import Scenario
from .study import Changes, Figures, Study

_HOSTS = {"1x1K": 1, "4x1K": 4}
_CASES = list(product(_HOSTS, SLAS, SELECTORS))
_SHOWN = {
    "Comp": ("completed_share", "%"),
    "Replan": ("replans", ""),
    "Time (s)": ("makespan", ""),
    "Util": ("utilization", "%"),
    "Delay (s)": ("mean_wait", ""),
}


def _variants(base: Scenario) -> Iterator[tuple[str, Changes]]:
    hosts = [site.name for site in base.site if site.workload]
    for trial, sla, selector in _CASES:
        idle = {f"site.{host}.workload.jobs": 0 for host in hosts[_HOSTS[trial] :]}
        terms = {f"site.{site.name}.sla": sla for site in base.site if site.shares}
        yield f"{trial}, {sla}, {selector}", {"grid.selector": selector, **idle, **terms}


def _findings(figures: Figures) -> Sequence[Sequence[str]]:
    return [(*case, *figures.cells(", ".join(case), _SHOWN.values())) for case in _CASES]


STUDY = Study("gruber", _variants, ("trial", "sla", "selector", *_SHOWN), _findings, labels=3)
