"""Rebuilding a site from its journal."""

from msgspec import Struct, field

from peergrid.peers.events import Boot
from peergrid.peers.outbox import Stop
from peergrid.peers.records import LOSSES, NOBODY, Cause, Ending, Kind, State
from peergrid.peers.site.held import Held, Stage
from peergrid.peers.site.home import Home, Owned
from peergrid.peers.site.parts import Part, Spread, SpreadingHome
from peergrid.peers.site.runner import Runner
from peergrid.policies.job import Job


class _Saved(Struct):
    """What the journal says of an attempt that was held here."""

    attempt: int
    staged: bool = False
    started: int | None = None
    ending: Ending | None = None
    shipped: bool = False
    paces: list[tuple[int, int, int]] = field(default_factory=list)
    kept: int = 0
    has_disk: bool = False
    is_own_part: bool = False


def recover(home: Home, runner: Runner, boot: Boot) -> None:
    home.owned = _owned(boot, runner.out.peer)
    home.dependencies.completed = _parents(boot)
    if isinstance(home, SpreadingHome):
        home.spreads = _spreads(boot, runner.out.peer)
        for job in home.spreads:
            home.owned[job].runner = NOBODY
    unplaced = [owned.job for owned in home.owned.values() if owned.runner == NOBODY]
    attempts = _held(boot, runner.out.peer)
    for job, saved in list(attempts.items()):
        if saved.is_own_part:  # home voids it
            _abandon(runner, job, attempts.pop(job))
        elif saved.has_disk and runner.quota:
            runner.quota.restore(Held(boot.jobs[job], saved.attempt, Stage.BLOCKED))
    for job, saved in attempts.items():
        _restore(runner, boot.jobs[job], saved)
    # Only now is the machine's true state known, so only now may anything be placed.
    if boot.slots is not None:
        runner.resize(boot.slots)
    home.resume(unplaced)
    for job, saved in attempts.items():
        if saved.ending:
            runner.wrap_up(runner.held[job], saved.ending, saved.shipped)


def _abandon(runner: Runner, job: int, saved: _Saved) -> None:
    if saved.started is not None and saved.ending is None:
        runner.out.commands.append(Stop(job))
    if saved.has_disk:
        runner.out.save(Kind.DISK_FREED, job, saved.attempt)


def _restore(runner: Runner, job: Job, saved: _Saved) -> None:
    now, is_own = runner.out.now, job.home == runner.out.peer
    held = runner.held[job.id] = Held(job, saved.attempt, Stage.REPORTING, saved=saved.kept)
    if saved.ending is None and saved.started is None and not runner.scheduler.machine.width(job):
        saved.ending = Ending.RETURNED  # a live site came up again with less than it had
        runner.out.save(Kind.RELEASED, job.id, saved.attempt, value=saved.ending)
    if saved.ending is None and saved.started is not None:
        held.stage = Stage.RUNNING  # only the scheduler died: the executor still has it
        held.entry = runner.scheduler.adopt(job, saved.started, saved.paces, now)
    elif saved.ending is None and is_own and not runner.quota:
        held.stage = Stage.READY
        held.entry = runner.scheduler.admit(job, now)
    elif saved.ending is None:
        held.stage = Stage.BLOCKED
        held.is_staged = saved.staged
        held.could_start = now
        runner.admit_blocked(held)
        return
    if not is_own:
        runner.leases.add(held)


def _parents(boot: Boot) -> dict[int, bool]:
    return {
        job: value == State.COMPLETED
        for _, kind, _, job, _, _, value in boot.records
        if kind == Kind.OUTCOME and (terms := boot.jobs[job].terms) and terms.is_parent
    }


def _owned(boot: Boot, me: int) -> dict[int, Owned]:
    jobs: dict[int, Owned] = {}
    for _, kind, _, job, attempt, other, value in boot.records:
        if kind == Kind.ACCEPTED:
            jobs[job] = Owned(boot.jobs[job])
        elif kind == Kind.AWARDED:
            jobs[job].attempt, jobs[job].runner, jobs[job].granted = attempt, other, other == me
        elif kind == Kind.GRANTED:
            jobs[job].granted = True
        elif kind == Kind.REPLACED:
            jobs[job].runner = NOBODY
            jobs[job].losses += value in LOSSES
            jobs[job].refusals += value == Cause.REFUSED
            jobs[job].recalls += value == Cause.RECALLED
        elif kind == Kind.CALLED_OFF:
            jobs[job].is_cancelled = True
        elif kind == Kind.OUTCOME:
            del jobs[job]
    return jobs


def _spreads(boot: Boot, me: int) -> dict[int, Spread]:
    spreads: dict[int, Spread] = {}
    runner = NOBODY
    for _, kind, _, job, attempt, other, _ in boot.records:
        if kind == Kind.AWARDED:
            runner = other
        elif kind == Kind.PART:
            spread = spreads.setdefault(job, Spread({}))
            spread.parts[attempt] = Part(
                boot.jobs[job], runner, ending=Ending.LOST if runner == me else None
            )
        elif job not in spreads:
            continue
        elif kind == Kind.GRANTED or kind == Kind.STARTED:
            spreads[job].granted = True
        elif kind == Kind.OUTCOME or (kind == Kind.REPLACED and len(spreads[job].parts) == 1):
            del spreads[job]
        elif kind == Kind.REPLACED:
            del spreads[job].parts[attempt]
    return spreads


def _held(boot: Boot, me: int) -> dict[int, _Saved]:
    """By job, in order of arrival."""
    attempts: dict[int, _Saved] = {}
    for time, kind, _, job, attempt, other, value in boot.records:
        if kind == Kind.QUEUED or (kind == Kind.AWARDED and other == me):
            attempts[job] = _Saved(attempt)
        elif (saved := attempts.get(job)) is None or saved.attempt != attempt:
            continue
        elif kind == Kind.PART:
            saved.is_own_part = True
        elif kind in (Kind.DISK_TAKEN, Kind.DISK_FREED):
            saved.has_disk = kind == Kind.DISK_TAKEN
        elif kind == Kind.STAGED:
            saved.staged = True
        elif kind == Kind.STARTED:
            saved.started = time
        elif kind == Kind.PACED:
            saved.paces.append((time, other, value))
        elif kind == Kind.EVICTED:
            saved.kept = value
        elif kind in (Kind.ENDED, Kind.RELEASED):
            saved.ending = Ending(value)
        elif kind == Kind.SHIPPED:
            saved.shipped = True
        elif kind in (Kind.DROPPED, Kind.REPLACED, Kind.OUTCOME):
            del attempts[job]
    return attempts
