"""Asking partners for their whole forecast, which planning several jobs takes, and a bid is not."""

from collections.abc import Callable
from itertools import count

from msgspec import Struct

from peergrid.policies.job import Job
from peergrid.policies.layers.layer import Layer
from peergrid.policies.mapping.site_plan import JobOptions, Option, SitePlan
from peergrid.policies.message import Message
from peergrid.policies.profile import Profile
from peergrid.policies.protocols.intents import Intents, Send, Wake
from peergrid.policies.protocols.interface import GridPolicy, SiteView
from peergrid.policies.protocols.quote import Quote, transfer_times
from peergrid.policies.protocols.status import Status
from peergrid.policies.timebase import FAR

TRIPS_TO_START = 3  # the award, the request for a grant, and the grant


class SurveyCall(Message, frozen=True):
    round: tuple[int, int]
    job: Job  # the answer counts the caps on this job's account and home


class SurveyAnswer(Message, frozen=True):
    round: tuple[int, int]
    status: Status


class Survey:
    def __init__(self, site: SiteView, statuses: list[Status], is_whole: bool, now: int) -> None:
        self.site = site
        self.statuses = statuses
        self.is_whole = is_whole  # every partner answered
        self.plans = {
            s.site: SitePlan(
                Profile(s.times, s.free), max(now, s.as_of) + TRIPS_TO_START * self._delay(s.site)
            )
            for s in statuses
        }
        self._now = now

    def options(self, job: Job) -> JobOptions:
        """At the sites that the job ranks highest."""
        options = {o: s for s in self.statuses if (o := self.option(job, s))}
        if not (job.terms and job.terms.rank):
            return tuple(options)
        ranks = {option: self._rank(job, option, status) for option, status in options.items()}
        return tuple(option for option in options if ranks[option] == max(ranks.values()))

    def option(self, job: Job, status: Status) -> Option | None:
        machine, site = status.machine, status.site
        width = machine.width(job)
        if width is None or width > status.slots:
            return None
        duration = round(machine.duration(job, job.estimate) / status.pace)
        inward, outward = transfer_times(job, self.site.route(job, site), dict(status.flows))
        cost = machine.cost(job)
        option = Option(
            site, width, duration, inward, outward + self._delay(site), cost, machine.price
        )
        return option if self.plans[site].start(option) < FAR else None

    def _rank(self, job: Job, option: Option, status: Status) -> float:
        quote = Quote(self.plans[option.site].start(option) - self._now, 0, 0, option.inward, 0)
        return quote.ranked(job, status.machine, status.pace).rank

    def _delay(self, site: int) -> int:
        return 0 if site == self.site.id else self.site.latency(site)


AfterSurvey = Callable[[int, Survey], Intents]


class _Round(Struct):
    job: Job
    then: AfterSurvey
    awaited: set[int]
    statuses: list[Status]


class Surveyor(Layer):
    def __init__(self, inner: GridPolicy) -> None:
        super().__init__(inner)
        self.handlers |= {SurveyCall: self._answer, SurveyAnswer: self._on_answer}
        self._rounds: dict[tuple[int, int], _Round] = {}
        self._numbers = count()

    def survey(self, now: int, job: Job, then: AfterSurvey) -> Intents:
        asked = () if self.settings.policy == "local" else self.site.partners
        key = (now, next(self._numbers))
        self._rounds[key] = _Round(job, then, set(asked), [])
        timeout = self.settings.timeout(max(map(self.site.latency, asked))) if asked else 0
        yield Send(asked, SurveyCall(key, job))
        yield Wake(now + timeout, self._close, key)

    def _answer(self, now: int, home: int, call: SurveyCall) -> Intents:
        return (Send((home,), SurveyAnswer(call.round, self.site.status(now, call.job))),)

    def _on_answer(self, now: int, sender: int, answer: SurveyAnswer) -> Intents:
        round_ = self._rounds.get(answer.round)
        if round_ and sender in round_.awaited:
            round_.awaited.remove(sender)
            round_.statuses.append(answer.status)
            if not round_.awaited:
                yield Wake(now, self._close, answer.round)

    def _close(self, now: int, key: tuple[int, int]) -> Intents:
        round_, site = self._rounds.pop(key), self.site
        statuses = [site.status(now, round_.job), *sorted(round_.statuses, key=lambda s: s.site)]
        is_whole = not round_.awaited and site.knows_all_partners
        return round_.then(now, Survey(site, statuses, is_whole, now))
