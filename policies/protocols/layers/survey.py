"""Surveys: a home asks its partners for their whole plans.

A site's *plan* says how many of its slots are free at each future time. A bid says only when one
job would start. That is not enough to place several jobs at once, or the parts of one job, so the
layers that do such things work from a survey instead.
"""

from collections.abc import Callable
from itertools import count
from typing import Self

from msgspec import Struct, structs

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import FAR
from peergrid.policies.protocols.interface import Layer, Protocol, SiteView
from peergrid.policies.protocols.message import Message
from peergrid.policies.protocols.quote import Quote, transfer_times
from peergrid.policies.protocols.status import Status
from .mapping import JobOptions, Option, SitePlan

# Three messages precede a start: the award, the request for a grant, and the grant.
TRIPS_TO_START = 3


class SurveyCall(Message, frozen=True):
    """A home asks a partner for its status."""

    round: tuple[int, int]
    # The answer shows only the slots that this job could use, given the caps on its account and on
    # its home.
    job: Job


class SurveyAnswer(Message, frozen=True):
    """A partner's answer to a `SurveyCall`."""

    round: tuple[int, int]
    status: Status

    def later_by(self, shift: int) -> Self:
        return structs.replace(self, status=self.status.later_by(shift))


class Survey:
    """The result of a survey. It has a plan for home and for each site that answered.

    The layers book jobs in these plans, which changes nothing at the sites.
    """

    def __init__(self, site: SiteView, statuses: list[Status], is_whole: bool, now: int) -> None:
        self.site = site
        self.statuses = statuses
        self.is_whole = is_whole  # This is true if all partners are known and have answered.
        self.plans = {
            s.site: SitePlan(
                Profile(s.times, s.free),
                max(now, s.as_of) + TRIPS_TO_START * self._delay(s.site),
                s.node_profile(),
            )
            for s in statuses
        }
        self._now = now

    def options(self, job: Job) -> JobOptions:
        """Return the job's option at each site that it fits.

        If the job has a rank expression, only the sites that it ranks highest are included.
        """
        options = {o: s for s in self.statuses if (o := self.option(job, s))}
        if not (job.terms and job.terms.rank):
            return tuple(options)
        ranks = {option: self._rank(job, option, status) for option, status in options.items()}
        return tuple(option for option in options if ranks[option] == max(ranks.values()))

    def option(self, job: Job, status: Status) -> Option | None:
        """What the job would take at one site, or None if it could never start there."""
        machine, site = status.machine, status.site
        if (width := status.width(job)) is None:
            return None
        duration = round(machine.duration(job, job.estimate) / status.pace)
        inward, outward = transfer_times(job, self.site.route(job, site), dict(status.flows))
        cost, fit = machine.cost(job), machine.fit(job) if status.nodes else None
        option = Option(
            site, width, duration, inward, outward + self._delay(site), cost, machine.price, fit
        )
        return option if self.plans[site].start(option) < FAR else None

    def _rank(self, job: Job, option: Option, status: Status) -> float:
        quote = Quote(self.plans[option.site].start(option) - self._now, 0, 0, option.inward, 0)
        return quote.ranked(job, status.machine, status.pace).rank

    def _delay(self, site: int) -> int:
        return 0 if site == self.site.id else self.site.topology.delay(self.site.id, site)


class _Round(Struct):
    """A survey that is waiting for its answers."""

    job: Job
    then: Callable[[Survey], None]
    awaited: set[int]
    statuses: list[Status]


class Surveyor(Layer):
    """The layer that holds surveys for the layers around it, and answers other homes' surveys."""

    def __init__(self, inner: Protocol) -> None:
        super().__init__(inner)
        self.handlers |= {SurveyCall: self._answer, SurveyAnswer: self._on_answer}
        self._rounds: dict[tuple[int, int], _Round] = {}
        self._numbers = count()

    def survey(self, job: Job, then: Callable[[Survey], None]) -> None:
        """Ask all partners, and call `then` when they have answered or the time is up."""
        asked = self.site.partners if self.shares_jobs else ()
        key = (self.now, next(self._numbers))
        self._rounds[key] = _Round(job, then, set(asked), [])
        self.send(asked, SurveyCall(key, job))
        self.wake(self.now + (self.site.timeout(*asked) if asked else 0), self._close, key)

    def _answer(self, home: int, call: SurveyCall) -> None:
        self.send((home,), SurveyAnswer(call.round, self.site.status(call.job)))

    def _on_answer(self, sender: int, answer: SurveyAnswer) -> None:
        round_ = self._rounds.get(answer.round)
        if round_ and sender in round_.awaited:
            round_.awaited.remove(sender)
            round_.statuses.append(answer.status)
            if not round_.awaited:
                self.wake(self.now, self._close, answer.round)

    def _close(self, key: tuple[int, int]) -> None:
        round_, site = self._rounds.pop(key), self.site
        statuses = [site.status(round_.job), *sorted(round_.statuses, key=lambda s: s.site)]
        is_whole = not round_.awaited and site.knows_all_partners
        round_.then(Survey(site, statuses, is_whole, site.now))
