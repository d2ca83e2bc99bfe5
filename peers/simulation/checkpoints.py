"""The checkpoints that simulated jobs take while they run, at a site with `scheduler.checkpoint`.

The backend takes them, since only it knows that a job has hung, or when a job died while its peer
was paused. It announces a run's last checkpoint when a fault ends the run. It also announces
checkpoints as they are taken, so that home has a recent one if this site never answers again.
"""

from collections.abc import Callable
from dataclasses import dataclass

from peergrid.peers.event_queue import FINISH, EventQueue, Item
from peergrid.peers.outbox import Start
from peergrid.peers.plan import Plan
from peergrid.peers.records import CheckpointSaved, Ending
from peergrid.policies.model.timebase import FULL_RATE

# After any other ending, the job has its outcome, or the scheduler has said what work it keeps.
_BY_A_FAULT = (Ending.LOST, Ending.EXPIRED, Ending.CRASHED, Ending.HUNG)


@dataclass(slots=True)
class _Progress:
    """How far one run has got. `served` is its run time at full speed, up to the time `since`."""

    start: Start
    since: int
    served: int = 0
    rate: int = FULL_RATE
    is_frozen: bool = False
    announced: int = 0  # the run time at the last checkpoint that was announced
    timer: Item | None = None


class Checkpoints:
    """Follows the progress of one site's runs, and calls `announce` with their checkpoints."""

    def __init__(
        self,
        plan: Plan,
        site: int,
        events: EventQueue,
        number: Callable[[], int],
        announce: Callable[[int, CheckpointSaved], None],
    ) -> None:
        self._site, self._events, self._number, self._announce = site, events, number, announce
        self._machine = plan.grid.sites[site].machine
        self._interval = interval = max(plan.grid.sites[site].rules.checkpoint or 0, 1)
        # A checkpoint is announced at most twice in a lease, which is as often as a grant is
        # renewed. Where no site can fail, none needs to be.
        half_lease = plan.grid.settings.lease // 2
        self._step = (
            -(-half_lease // interval) * interval if plan.faults or plan.role_faults else None
        )
        self._runs: dict[int, _Progress] = {}

    def begin(self, start: Start) -> None:
        # The parts of a job that is split across sites take no checkpoints.
        if not start.job.is_part:
            run = self._runs[start.job.id] = _Progress(start, start.time)
            self._set_timer(run)

    def pace(self, now: int, job: int, rate: int) -> None:
        if (run := self._runs.get(job)) and not run.is_frozen:
            run.served += max(0, now - run.since) * run.rate // FULL_RATE
            run.since, run.rate = now, rate
            self._set_timer(run)

    def freeze(self, now: int, job: int) -> None:
        """Takes no more checkpoints of a run, because it hangs or its node is cut off."""
        self.pace(now, job, 0)
        if run := self._runs.get(job):
            run.is_frozen = True

    def end(self, now: int, job: int, ending: Ending) -> CheckpointSaved | None:
        """Forgets a run. Returns its last checkpoint, if that is needed and not yet announced."""
        self.freeze(now, job)
        run = self._runs.pop(job, None)
        return self._newest(run) if run and ending in _BY_A_FAULT else None

    def _set_timer(self, run: _Progress) -> None:
        if run.timer:
            self._events.cancel(run.timer)
            run.timer = None
        if self._step and run.rate:
            to_do = self._step - run.served % self._step
            at = run.since - (-to_do * FULL_RATE // run.rate)
            run.timer = self._events.add(at, FINISH, self._site, self._number(), self._on_due, run)

    def _on_due(self, now: int, site: int, run: _Progress) -> None:
        run.timer = None
        self.pace(now, run.start.job.id, run.rate)
        if saved := self._newest(run):
            self._announce(now, saved)

    def _newest(self, run: _Progress) -> CheckpointSaved | None:
        start, served = run.start, run.served - run.served % self._interval
        if served <= run.announced:
            return None
        run.announced = served
        kept = self._machine.work_done(start.job, served, start.allocation.shares)
        return CheckpointSaved(start.job.id, start.attempt, kept)
