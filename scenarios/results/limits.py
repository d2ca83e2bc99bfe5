"""Notices for the limits on looking into a queue that a run has reached."""

from collections.abc import Iterator, Sequence

from peergrid.peers import records as r
from peergrid.policies.scheduler.rules import DepthLimit
from peergrid.scenarios.errors import some
from .history import History

_EFFECTS = {
    DepthLimit.BID_DEPTH: "bids went by their work alone, or not all were put up for bids again",
}


def limits_reached(history: History, names: Sequence[str]) -> Iterator[str]:
    reached = history.select(r.LimitReached, peer="peer", limit="limit")
    for limit, effect in _EFFECTS.items():
        if peers := reached.filter(limit=limit.value)["peer"].unique().sort().to_list():
            where = some([names[peer] for peer in peers])
            yield (
                f"more jobs waited at {where} than scheduler.{limit.name.lower()}, so {effect}. "
                "A larger value is more exact, and slower"
            )
