"""What a user's protocol can see and do at a site. Each call is checked before it acts."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from numbers import Real

from peergrid.policies.kernel import POOLS
from peergrid.policies.model.job import Job
from peergrid.policies.model.resources import GPU_PARTS
from peergrid.policies.model.timebase import FAR, SECOND, from_seconds
from .code import Guarded, Misstep
from .messages import Letter
from .peer import PeerHandle
from .placer import Placer, Steal
from .views import Bid, JobList, JobView


class SiteHandle(PeerHandle):
    """`self.site` of a protocol."""

    def __init__(
        self, placer: Placer, code: Guarded, receive: Callable[[int, Letter], None]
    ) -> None:
        super().__init__(placer.site, code, receive)
        self._placer, self._site = placer, placer.site
        self.threshold: float = placer.settings.threshold / SECOND
        self.cpus: int = placer.site.scheduler.machine.cpus
        self.gpus: int = placer.site.scheduler.machine.gpus

    # What it sees.

    @property
    def partners(self) -> Sequence[str]:
        return [self._code.names[partner] for partner in self._placer.partners]

    @partners.setter
    def partners(self, names: Iterable[str]) -> None:
        self._placer.chosen_partners = self._others(names)

    def some_partners(self) -> list[str]:
        """As many as `grid.fanout` allows, drawn at random."""
        return [self._code.names[n] for n in self._placer.some_of(self._placer.partners)]

    @property
    def unplaced(self) -> Sequence[JobView]:
        """This site's jobs that `place` was called for, and that have no site yet."""
        return JobList(self._placer.in_hand, self._code.job)

    @property
    def waiting(self) -> Sequence[JobView]:
        """The jobs of any home in the queue here, in order of arrival."""
        return JobList(self._site.waiting(), self._code.job)

    @property
    def running(self) -> dict[JobView, float]:
        """The jobs of any home that run here, each with its start."""
        return {self._code.job(entry.job): start / SECOND for entry, start in self._site.running()}

    @property
    def utilization(self) -> float:
        return self._site.scheduler.utilization

    @property
    def free_cpus(self) -> int:
        return self._site.scheduler.idle * self._site.scheduler.machine.cpus_per_slot

    @property
    def free_gpus(self) -> int:
        scheduler = self._site.scheduler
        if not (self.gpus and (cluster := scheduler.machine.named_nodes)):
            return scheduler.idle * self.gpus // max(scheduler.machine.slots, 1)
        shares = [share for entry, _ in self._site.running() for share in entry.shares]
        taken = sum(share[2] for share in shares)
        if cluster.shares_gpus:  # A GPU that is partly in use is not free.
            parts = Counter[tuple[int, int]]()
            for share in shares:
                pools = enumerate(share[POOLS : POOLS + cluster.pool_count])
                parts.update({(share[0], pool): amount for pool, amount in pools})
            taken = sum(-(-amount // GPU_PARTS) for amount in parts.values())
        return max(0, self.gpus - taken - int(cluster.capacity[1, list(scheduler.down)].sum()))

    def where(self, job: JobView) -> str | None:
        """The site that has one of this site's jobs. None if it is unplaced, or has ended."""
        runner = self._site.runner_of(self._whole(job).id)
        return None if runner is None else self._code.names[runner]

    def forecast(self, job: JobView) -> Bid | None:
        """What this site truly expects for any job, or None if that does not fit now."""
        whole = self._whole(job)
        quote = self._site.quote(whole)
        return self._code.bid(whole, self._site.now, self._site.id, quote) if quote else None

    # What it does with an unplaced job.

    def ask(self, job: JobView, sites: Iterable[str] | None = None) -> None:
        """Gather bids, by default from some partners, and then call `choose`."""
        placer = self._placer
        asked = None if sites is None else sorted(self._others(sites))
        if found := self._unplaced(job, "asked for bids on"):
            if not (invited := placer.some_of(placer.partners) if asked is None else asked):
                self._count_at_once()
            placer.ask(found, invited)

    def award(self, job: JobView, site: str, max_wait: float | None = None) -> None:
        """Queue it there. It comes back if it does not fit, or would wait over `max_wait` away."""
        number = self._site_number(site)
        if not (max_wait is None or (isinstance(max_wait, Real) and 0 <= max_wait * SECOND < FAR)):
            raise Misstep(f"gave a max_wait of {max_wait!r}: give seconds, from 0 up")
        limit = None if max_wait is None else from_seconds(float(max_wait))
        if found := self._unplaced(job, "awarded"):
            if number == self._site.id and not self._takes(number, found):
                raise Misstep(f"kept a job that {self.name} cannot run: see `can_run`")
            self._placer.award(found, number, limit)

    def keep(self, job: JobView) -> None:
        """Queue it here."""
        self.award(job, self.name)

    def reject(self, job: JobView) -> None:
        """End it without running it."""
        if found := self._unplaced(job, "rejected"):
            self._site.home.veto(found)

    # What it does with a waiting job. One that starts first stays where it is.

    def give(self, job: JobView, site: str) -> None:
        """Move a job that waits here, or one of this site's that waits anywhere."""
        whole = self._movable(job, "gave away")
        if self._site.has_started(whole.id):
            raise Misstep("gave away a job that has started here: check that it is in `waiting`")
        if whole.id in self._placer.in_hand:
            self.award(job, site)
        else:
            self._placer.give(whole, self._site_number(site))

    def recall(self, job: JobView) -> None:
        """Send such a job back to its home, which calls `place` again."""
        if not self._site.has_started((whole := self._movable(job, "recalled")).id):
            self._placer.give(whole, None)

    def steal(self, site: str) -> None:
        """Ask that site to `spare` a waiting job that fits the CPUs that are idle here."""
        if victims := self._others([site]):
            self._site.send(victims, Steal(self._site.scheduler.idle))

    def _takes(self, site: int, job: Job) -> bool:
        """A site that is a cluster also knows what its own batch system has refused."""
        if site == self._site.id:
            return not self._site.scheduler.never_fits(job, self._site.now)
        return super()._takes(site, job)

    def _others(self, names: Iterable[str]) -> list[int]:
        if isinstance(names, str):
            raise Misstep(f"passed {names!r} for several sites: pass a list of names")
        numbers = dict.fromkeys(map(self._site_number, names))
        left = self._site.topology.left
        return [number for number in numbers if number != self._site.id and number not in left]

    def _to_act_on(self, job: JobView, deed: str) -> Job:
        if self._placer.is_bidding:
            raise Misstep(f"{deed} a job while making a bid: leave that to `after(0, ...)`")
        return self._whole(job)

    def _unplaced(self, job: JobView, deed: str) -> Job | None:
        """None for one that has ended, since a user may cancel a job at any time."""
        whole = self._to_act_on(job, deed)
        if whole.home != self._site.id:
            raise Misstep(f"{deed} a job of {job.home} at {self.name}: only its home can")
        if whole.id not in self._placer.in_hand and self._site.owns(whole.id):
            raise Misstep(f"{deed} a job that is placed already: see `unplaced`")
        return self._placer.in_hand.get(whole.id)

    def _movable(self, job: JobView, deed: str) -> Job:
        whole = self._to_act_on(job, deed)
        if whole.home != self._site.id and not self._site.holds(whole.id):
            raise Misstep(f"{deed} a job of {job.home} that is not at {self.name}")
        return whole
