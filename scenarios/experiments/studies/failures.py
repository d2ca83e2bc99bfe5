"""The study `failures`: what each protocol completes and wastes as sites fail more often.

A protocol that depends on one central service, its *hub*, also runs with that service down.
"""

from collections.abc import Sequence

from peergrid.policies.protocols.registry import PROTOCOLS, SHIPPED
from .study import Changes, Figures, Study

_PARADIGMS = [n for n, kind in PROTOCOLS.items() if not (kind.pools_machines or n in SHIPPED)]
_HUBS = {"pool": "pool", "central": "central", "hierarchical": "meta", "broker": "broker"}
_CASES: dict[tuple[str, str], Changes] = {
    **{("none", policy): {"fault": []} for policy in _PARADIGMS},
    **{
        (f"each site, every {mtbf}", policy): {"fault.outages.mtbf": mtbf}
        for mtbf in ("2d", "12h", "3h")
        for policy in _PARADIGMS
    },
    **{
        (f"its hub, {name}", policy): {"fault": [{"site": hub, "at": "58h", **span}]}
        for name, span in (("for 6h", {"duration": "6h"}), ("for good", {}))
        for policy, hub in _HUBS.items()
    },
}


def _findings(figures: Figures) -> Sequence[Sequence[str]]:
    shown = (("completed_share", "%"), ("mean_wait", ""), ("replans", ""), ("wasted_share", "%"))
    return [(*case, *figures.cells(": ".join(case), shown)) for case in _CASES]


STUDY = Study(
    "unreliable",
    lambda base: [(": ".join(c), {"grid.policy": c[1], **keys}) for c, keys in _CASES.items()],
    ("what fails", "policy", "completed", "mean wait (s)", "re-plans", "work wasted"),
    _findings,
    labels=2,
)
