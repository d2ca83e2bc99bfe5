"""A site after a restart: records rebuild its state, and this picks up what was under way."""

from peergrid.peers.events import Boot
from peergrid.peers.records import NOBODY, DiskFreed, Ending, Released
from .home import Home
from .runner import Runner
from .state import QUEUED, RUNNING, UNPLACED, Held, SiteState


def recover(state: SiteState, home: Home, runner: Runner, boot: Boot) -> None:
    state.replay(boot.saved)
    runner.is_recovering = runner.grid.is_live
    if use := boot.saved.use:
        ran = (held for held in state.held.values() if held.paces and held.ended > use.since)
        runner.scheduler.restore(use, [(held.job, held.paces[-1][1], held.ended) for held in ran])
    unplaced = [owned.job for owned in state.owned.values() if owned.stage is UNPLACED]
    kept = []
    for job, held in state.held.items():
        if job not in state.owned or state.owned[job].runner != NOBODY:
            kept.append(held)
            continue
        if held.stage is RUNNING:  # it is home's own part of a job, all of whose parts are void
            runner.stop(held)
        if held.has_disk:
            state.record(DiskFreed(job, held.attempt))
    if runner.quota:
        runner.quota.recount()
    for held in kept:
        _restore(state, runner, held)
    ended = [held for held in kept if held.ending]
    # Only now is the machine's true state known, so only now may anything be placed.
    if boot.nodes:
        runner.resize(boot.nodes)
    home.resume(unplaced, boot.leases_end)
    for held in ended:
        runner.wrap_up(held)
    runner.is_recovering = False


def _restore(state: SiteState, runner: Runner, held: Held) -> None:
    job, now, scheduler = held.job, state.out.now, runner.scheduler
    is_own = job.home == state.out.peer
    if held.stage is QUEUED and not scheduler.machine.can_run(job):
        state.record(Released(job.id, held.attempt, Ending.RETURNED))  # a live site has shrunk
    if held.stage is RUNNING:  # only the peer died, and the backend still has it
        held.entry = scheduler.adopt(job, held.paces, held.shares, now)
        if runner.grid.is_live:  # it may have no time limit, or the machine may have slept
            runner.allow_overrun(held.entry)
            runner.prolong_overruns()
    elif held.stage is QUEUED and is_own and not runner.quota:
        held.entry = scheduler.admit(job, now)
    elif held.stage is QUEUED:
        held.could_start = now
        runner.admit_blocked(held)
        return
    if not is_own:
        runner.leases.add(held)
