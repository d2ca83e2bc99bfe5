"""Nimrod/G's strategies for jobs under one deadline and one budget."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from peergrid.policies.model.timebase import NEVER, SECOND
from .site_plan import JobOptions, Option, Pick, SitePlans, copied

# From an option, its finish and the job's other options: the lowest wins.
Strategy = Callable[[Option, int, JobOptions], tuple[int, ...]]
STRATEGIES: dict[str, Strategy] = {
    "cost": lambda option, finish, others: (option.cost, option.site),
    "time": lambda option, finish, others: (finish, option.cost),
    "cost-time": lambda option, finish, others: (
        min(other.cost for other in others if other.price == option.price),
        finish,
    ),
}


class Deal(Struct, frozen=True):
    picks: list[Pick]
    finish: int
    cost: int


class Market:
    def __init__(self, jobs: Sequence[JobOptions], plans: SitePlans) -> None:
        self._jobs, self._plans = jobs, plans
        self._cheapest = [min(option.cost for option in options) for options in jobs]
        self._largest_first = sorted(
            range(len(jobs)), key=lambda job: -min(o.width * o.duration for o in jobs[job])
        )

    def deal(self, strategy: str, deadline: int, budget: int) -> Deal | None:
        """Each is greedy, so where the chosen one finds no way, another still may."""
        deals = (
            self._try(name, deadline, budget) for name in dict.fromkeys([strategy, *STRATEGIES])
        )
        return next(filter(None, deals), None)

    def nearest(self, deadline: int, budget: int) -> list[tuple[int, int]]:
        """Deadlines with budgets that would do: one gives way on money, and one on time."""
        least = sum(self._cheapest)
        fastest, cheapest = self._try("time", NEVER, NEVER), self._try("cost", NEVER, least)
        assert fastest and cheapest
        soon = (
            max(deadline, _whole(fastest.finish)) if deadline < NEVER else _whole(cheapest.finish)
        )
        deals = (self._try(name, soon, NEVER) for name in STRATEGIES)
        cost = min(deal.cost for deal in deals if deal)
        offers = [(soon, cost if budget == NEVER else max(cost, budget))]
        if cost > budget and cost > least:
            budget, late = max(budget, least), _whole(cheapest.finish)
            while late - soon > SECOND:
                middle = _whole((soon + late) // 2 - SECOND // 2)
                soon, late = (soon, middle) if self.deal("cost", middle, budget) else (middle, late)
            offers.append((late, budget))
        return offers

    def _try(self, strategy: str, deadline: int, budget: int) -> Deal | None:
        prefer, plans = STRATEGIES[strategy], copied(self._plans)
        spare = budget - sum(self._cheapest)  # once every job is sure of its cheapest site
        picks, last = [], 0
        for job in self._largest_first:
            options, most = self._jobs[job], self._cheapest[job] + spare
            able = [
                (prefer(option, finish, options), number)
                for number, option in enumerate(options)
                if option.cost <= most and (finish := plans[option.site].finish(option)) <= deadline
            ]
            if not able:
                return None
            chosen = options[min(able)[1]]
            spare = most - chosen.cost
            last = max(last, plans[chosen.site].take(chosen))
            picks.append((job, chosen))
        return Deal(picks, last, sum(option.cost for _, option in picks))


def _whole(time: int) -> int:
    return -(-time // SECOND) * SECOND
