"""The study `failures`: what is completed as more sites are killed, with and without failover.

It is a plain sweep over three keys, so its report draws each figure against the share of sites.
"""

from collections.abc import Sequence
from itertools import product

from .study import Figures, Study

_SHARES = [f"{percent}%" for percent in range(0, 70, 10)]
# `local` is left out, as its waits are so long that the other curves would lie flat below them.
_POLICIES = ("sender", "receiver", "pool", "central")
_FAILOVERS = ("off", "5m")
_SHOWN = (("completed_share", "%"), ("mean_wait", ""))


def _findings(figures: Figures) -> Sequence[Sequence[str]]:
    return [
        (
            share,
            policy,
            *(
                figures.value(f"{share}, {policy}, {failover}", figure).show(unit)
                for (figure, unit), failover in product(_SHOWN, _FAILOVERS)
            ),
        )
        for share, policy in product(_SHARES, _POLICIES)
    ]


STUDY = Study(
    "half-dead",
    {"fault.killed.share": _SHARES, "grid.policy": _POLICIES, "grid.failover": _FAILOVERS},
    (
        "sites killed",
        "policy",
        "completed",
        "with failover",
        "mean wait of jobs that ran (s)",
        "with failover (s)",
    ),
    _findings,
    labels=2,
)
