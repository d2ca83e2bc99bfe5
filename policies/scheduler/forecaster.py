"""What a scheduler expects: how long a job would wait, and what its queue leaves free."""

from contextlib import AbstractContextManager, nullcontext
from functools import reduce

from peergrid.policies.job import Job
from peergrid.policies.machine import Machine
from peergrid.policies.nodes.node_profile import NodeProfile
from peergrid.policies.profile import Profile
from peergrid.policies.timebase import FAR, FULL_RATE, NEVER
from .backfill import forecast
from .decisions import Evict, Lapse, Pace, Revisit
from .entry import Entry
from .lineup import Lineup
from .order import Order
from .pace_forecast import PaceForecast
from .planner import Planner
from .reservations import keep_reservations
from .rules import DepthLimit, Rules
from .site_jobs import SiteJobs


class Forecaster(SiteJobs):
    __slots__ = ("_limits_reached", "_pace_forecast", "decisions")

    def __init__(
        self, machine: Machine, rules: Rules, seed: int = 0, order: Order | None = None
    ) -> None:
        super().__init__(machine, rules, seed, order)
        self.decisions: list[Pace | Evict | Lapse | Revisit | DepthLimit] = []
        self._limits_reached: tuple[DepthLimit, ...] = ()
        self._pace_forecast = PaceForecast()

    @property
    def pace(self) -> float:
        """A forecast of work done over the time that it takes."""
        return self._pace_forecast.pace

    @property
    def favours_shorter(self) -> bool:
        """Whether, of two jobs with one request and no terms, the longer never waits less."""
        return False

    def wait(self, job: Job, now: int) -> int | None:
        """One more job's approximate wait, or None if it does not fit."""
        entry = self.offer(job, now)
        return self.wait_of(entry, now) if entry else None

    def starts_within(self, job: Job, now: int, limit: int) -> bool:
        entry = self.offer(job, now)
        return entry is not None and self.wait_of(entry, now) <= limit

    def wait_of(self, entry: Entry, now: int, is_queued: bool = False) -> int:
        self._catch_up(now)
        if self._count_plan and not self._waiting.entries and entry.width <= self.idle:
            return 0
        # A reservation holds whoever comes later.
        if self._rules.backfill == "conservative" and not self._is_scored:
            everyone = (lineup := self._ranked(now)).ahead_of(None)
            if self._is_past_bid_depth(len(everyone)):
                return self._fluid_wait(lineup.work_of(everyone), now)
        with self._queued(entry, now):
            ahead = (lineup := self._ranked(now)).ahead_of(entry)
            if self._is_past_bid_depth(len(ahead)):
                return self._fluid_wait(lineup.work_of(ahead), now)
            plan = self._count_plan
            if plan and plan.can_plan(entry) and entry in self._waiting:
                start = plan.dry_run(lineup, ahead, now).earliest(entry)
            else:
                start = self._forecast(now, lineup, entry)[1]
        return min(start, FAR // 2) - now

    def is_past_bid_depth(self, entry: Entry, now: int) -> bool:
        """Whether more jobs are ahead of this one than a forecast places."""
        if len(self._entries) <= self.bid_depth:
            return False
        self._waiting.age(now)
        with self._queued(entry, now):
            return self._is_past_bid_depth(len(self._ranked(now).ahead_of(entry)))

    def free_after_queue(
        self, now: int, job: Job | None = None
    ) -> tuple[Profile, NodeProfile | None]:
        """What is left once every job here has its turn: of the machine, or of this job's caps."""
        self._catch_up(now)
        everyone = (lineup := self._ranked(now)).ahead_of(None)
        if self._is_past_bid_depth(len(everyone)):
            until, nodes = now + self._fluid_wait(lineup.work_of(everyone), now), None
            if cluster := self.machine.named_nodes:
                nodes = NodeProfile.all_busy(cluster.capacity_without(self.down), now, until)
            return Profile((now, until, NEVER), (0, self.slots)), nodes
        if self._count_plan:
            lane = self._count_plan.dry_run(lineup, everyone, now).free
            return Profile(lane.times, (max(free, 0) for free in lane.free)), None
        plan = self._forecast(now, lineup)[0]
        lane = plan.lanes[plan.used.index(min(plan.used))]
        if job and (entry := self.entry_for(job, now)):
            lane = reduce(Profile.within, plan.slot_caps(entry), lane)
        slots = Profile(lane.times, (max(free, 0) for free in lane.free))
        return slots, plan.nodes.lanes[0] if plan.nodes else None

    def laggards(self, now: int) -> list[tuple[Entry, int]]:
        """The jobs that are slowed or suspended, each with its finish."""
        return [
            (entry, self._finish(entry, now))
            for entry in list(self._entries)
            if entry.end is not None and entry.rate < FULL_RATE and entry.terms.preemptible
        ]

    def _finish(self, entry: Entry, now: int) -> int:
        if entry.rate:
            return now + min(entry.left_at(now) * FULL_RATE // entry.rate, FAR)
        return now + self.wait_of(entry, now) + entry.left_at(now)

    def _forecast(
        self, now: int, lineup: Lineup, until: Entry | None = None
    ) -> tuple[Planner, int]:
        newcomers = [until] if until and until not in self._entries else []
        plan, queue = self._plan(now, *newcomers), self._in_order(now, lineup)
        keep_reservations(plan, queue, self._running, self._reserved)
        return plan, forecast(plan, queue, until, lambda entry: self._victims(plan, entry))

    def _queued(self, entry: Entry, now: int) -> AbstractContextManager[None]:
        return nullcontext() if entry in self._entries else self._waiting.visited_by(entry, now)

    def _fluid_wait(self, work: int, now: int) -> int:
        """Past `bid_depth`: the running jobs and that much more, as if their work were a fluid."""
        work += sum(entry.width * entry.left_at(now) for entry in self._running)
        return min(-(-work // self.slots), FAR // 2)

    def _is_past_bid_depth(self, ahead: int) -> bool:
        if is_past := ahead > self._rules.bid_depth:
            self._note_limit(DepthLimit.BID_DEPTH)
        return is_past

    def _note_limit(self, limit: DepthLimit) -> None:
        """The next pass puts it on record, so that the output can tell."""
        if limit not in self._limits_reached:
            self._limits_reached += (limit,)
            self.decisions.append(limit)
