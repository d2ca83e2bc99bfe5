"""One site as a hub sees it: its last status, less what the hub has sent there since."""

from collections.abc import Sequence

from msgspec import Struct, structs

from peergrid.policies.kernel.profile import Profile
from peergrid.policies.model.job import Job
from peergrid.policies.model.timebase import FAR
from peergrid.topology.routes import Route
from .quote import Quote, transfer_times
from .selectors import Candidate
from .status import Status


class Booking(Struct, frozen=True, gc=False):
    job: Job
    route: Route
    known_by: int  # a status from this time on counts the job already


class SiteForecast:
    __slots__ = ("bookings", "demand", "flows", "nodes", "profile", "status", "via", "width")

    def __init__(self, status: Status, via: int, bookings: Sequence[Booking], now: int) -> None:
        self.status = status
        self.via = via  # the member that reported it
        self.bookings: list[Booking] = []
        self.profile = Profile(status.times, status.free)
        self.nodes, self.width = status.node_profile(), status.width
        self.flows = dict(status.flows)
        self.demand = sum([demand.slots for demand in status.demand])  # with the bookings
        for booking in bookings:
            self.book(booking, now)

    def candidate(self, job: Job, route: Route, now: int) -> Candidate | None:
        """`route` is empty where transfers do not count."""
        width = self.width(job)
        if width is None:
            return None
        status, machine = self.status, self.status.machine
        now = max(now, status.as_of)  # real clocks differ a little
        run = machine.duration(job, job.estimate)
        if self.nodes and (fit := machine.fit(job)):
            wait = self.nodes.earliest(fit.shapes, run, now) - now
        else:
            wait = self.earliest(width, run, now) - now
        free = self.profile.free_at(now)
        transfers = transfer_times(job, route, self.flows) if route else (0, 0)
        quote = Quote.of(wait, run, width, free, status.slots, *transfers)
        if job.terms and job.terms.rank:
            quote = quote.ranked(job, machine, status.pace)
        per_slot = machine.cpus_per_slot
        return Candidate(
            status.site,
            machine,
            quote,
            free * per_slot,
            (free - width) * per_slot,
            status.memory_use,
        )

    def earliest(self, width: int, run: int, now: int) -> int:
        return self.profile.earliest(width, run, now)

    def book(self, booking: Booking, now: int) -> None:
        job, width = booking.job, self.width(booking.job)
        if width is not None:
            self.bookings.append(booking)
            self.demand += width
            machine, now = self.status.machine, max(now, self.status.as_of)
            duration = machine.duration(job, job.estimate)
            if not (self.nodes and (fit := machine.fit(job))):
                start = self.earliest(width, duration, now)
                self.profile.add(start, start + duration, -width)
            elif (start := self.nodes.earliest(fit.shapes, duration, now)) < FAR:
                self.nodes.book(fit.shapes, start, duration, now)
                self.profile.add(start, start + duration, -width)
            for link, _ in booking.route:
                self.flows[link] = self.flows.get(link, 0) + 1

    def backlog(self, now: int) -> float:
        """The work ahead, in time of the whole machine."""
        times, slots = self.profile.times, self.status.slots
        steps = zip(times, times[1:-1], self.profile.free, strict=False)
        work = sum(
            (end - max(start, now)) * (slots - free) for start, end, free in steps if end > now
        )
        return work / max(slots, 1)

    def as_status(self, now: int) -> Status:
        """With the bookings counted, for a scheduler higher up."""
        times, free = tuple(self.profile.times), tuple(self.profile.free)
        as_of, nodes = max(now, self.status.as_of), self.nodes.packed() if self.nodes else b""
        return structs.replace(self.status, as_of=as_of, times=times, free=free, nodes=nodes)
