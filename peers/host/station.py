"""One peer's surroundings: it delivers the peer's events, and carries out its outbox."""

from collections.abc import Iterator
from itertools import count

from peergrid.peers.events import Alarm, Boot, Ended, Submitted
from peergrid.peers.host.agenda import FAULT, SERVE, SUBMIT, TIMER, Agenda, Item
from peergrid.peers.host.executor import Executor, Run
from peergrid.peers.host.journal import Journal
from peergrid.peers.host.ledger import Ledger
from peergrid.peers.host.wire import Wire
from peergrid.peers.outbox import Await, Extend, Outbox, Start, Stop
from peergrid.peers.peer import Peer
from peergrid.peers.plan import Plan
from peergrid.peers.records import NOBODY, Ending, Kind, Record
from peergrid.peers.roles import create_peer
from peergrid.policies.grid.status import Offer
from peergrid.policies.job import Job
from peergrid.policies.local.scheduler import Pace
from peergrid.policies.timebase import NEVER

_OUTCOME, _ENDED = Kind.OUTCOME, Kind.ENDED


class Station:
    """For a peer that nothing can harm. `FallibleStation` adds the faults."""

    def __init__(self, plan: Plan, peer: int, agenda: Agenda, wire: Wire, ledger: Ledger) -> None:
        self.plan = plan
        self.id = peer
        self.agenda = agenda
        self.wire = wire
        self.ledger = ledger
        self.number = count().__next__
        self.out = Outbox(peer)
        self.peer: Peer | None = None
        self.journal: Journal | None = None
        self.timers: dict[Alarm, Item] = {}
        self.is_site = peer < len(plan.grid.sites)
        self.future_jobs: Iterator[Job] = iter(())
        if self.is_site:
            self.executor = Executor(plan, peer, agenda, self.number, self._on_end)
        if submissions := plan.submissions.get(peer):
            self.future_jobs = submissions.jobs(peer, plan.grid.sites[peer].machine.speed)
            ledger.open += len(submissions)
        self._service_time = plan.grid.settings.service_time
        self._free_at = 0
        self._offers_in_line: dict[int, Offer] = {}
        wire.receivers[peer] = self._line_up if self._service_time else self.deliver

    def begin(self) -> None:
        self.agenda.add(self.plan.origin, FAULT, self.id, self.number(), self._first_boot, None)
        self.expect(next(self.future_jobs, None))

    def deliver(self, now: int, sender: int, event: object) -> None:
        peer = self.peer
        assert peer
        if type(event) not in peer.handlers:
            self.ledger.malformed += 1
            return
        peer.handle(now, sender, event)
        self.commit(now)
        if not self.is_site and peer.busy_until > self.ledger.active_until:
            self.ledger.active_until = peer.busy_until

    def commit(self, now: int) -> None:
        """Save, then act, then send."""
        out = self.out
        if out.records:
            self.save(now)
        if out.commands:
            self.execute(now)
        if out.timers:
            self.set_timers()
        if out.messages:
            self.send(now)

    def save(self, now: int) -> None:
        out, ledger = self.out, self.ledger
        ledger.history += out.records
        if self.journal:
            self.journal.append(out.records, out.jobs)
        for record in out.records:
            if record[1] is _OUTCOME:
                ledger.outcomes += 1
                self._close_one(now)
        out.records.clear()
        out.jobs.clear()

    def execute(self, now: int) -> None:
        executor, ledger = self.executor, self.ledger
        for command in self.out.commands:
            if type(command) is Start:
                finish = executor.start(now, command).finish
                ledger.open += 1
                if finish > ledger.active_until:
                    ledger.active_until = finish
                if command.deadline != NEVER:
                    self._save_deadline(now, command.job.id, command.deadline)
            elif type(command) is Extend:
                executor.extend(command.job, command.deadline)
                self._save_deadline(now, command.job, command.deadline)
            elif type(command) is Await:
                ledger.expect_work_until(command.time)
            elif isinstance(command, Pace | Stop) and (run := executor.runs.get(command.job)):
                self._steer(now, run, command)
        self.out.commands.clear()

    def set_timers(self) -> None:
        agenda, timers = self.agenda, self.timers
        for at, alarm in self.out.timers:
            if earlier := timers.pop(alarm, None):
                agenda.cancel(earlier)
            if at is not None:
                timers[alarm] = agenda.add(at, TIMER, self.id, self.number(), self.ring, alarm)
        self.out.timers.clear()

    def send(self, now: int) -> None:
        messages = self.out.messages
        for to, message in messages:
            self.ledger.messages[type(message)] += len(to)
            self.wire.send(now, self.id, self.number, to, message)
        messages.clear()

    def ring(self, now: int, sender: int, alarm: Alarm) -> None:
        del self.timers[alarm]
        self.deliver(now, sender, alarm)

    def note(self, record: Record) -> None:
        """Record something that the host itself saw."""
        self.ledger.history.append(record)
        if self.journal:
            self.journal.append((record,))

    def boot(self, now: int, life: int, boot: Boot) -> None:
        self.peer = create_peer(self.plan.grid, self.out, life)
        self.deliver(now, self.id, boot)

    def expect(self, job: Job | None) -> None:
        if job:
            self.agenda.add(job.submit, SUBMIT, self.id, self.number(), self._submit, job)

    def _steer(self, now: int, run: Run, command: Pace | Stop) -> None:
        is_over = run.finish <= now  # and it is too late to preempt it
        if isinstance(command, Stop):
            if command.ending is Ending.EXPIRED or not is_over:
                self.executor.cut_short(run, now, command.ending)
        elif not is_over:
            self.note((now, Kind.PACED, self.id, run.job, run.attempt, command.slots, command.rate))
            self.executor.pace(now, run, command.slots, command.rate)
            self.ledger.expect_work_until(run.finish)

    def _line_up(self, now: int, sender: int, message: object) -> None:
        """The peer takes one message at a time, and each takes a while."""
        if type(message) is Offer:
            # A repeat takes the place of the first, or a busy hub would drown in repeats.
            is_in_line = message.job.id in self._offers_in_line
            self._offers_in_line[message.job.id] = message
            if is_in_line:
                return
        self._free_at = max(now, self._free_at) + self._service_time
        self.ledger.served[self.id] += 1
        self.agenda.add(
            self._free_at, SERVE, self.id, self.number(), self._serve, (sender, message)
        )

    def _serve(self, now: int, _: int, letter: tuple[int, object]) -> None:
        sender, message = letter
        if type(message) is Offer:
            message = self._offers_in_line.pop(message.job.id)
        self.deliver(now, sender, message)

    def _first_boot(self, now: int, sender: int, _: None) -> None:
        self.boot(now, 0, Boot())

    def _submit(self, now: int, sender: int, first: Job) -> None:
        jobs = [first]
        for job in self.future_jobs:
            if job.submit != now:
                self.expect(job)
                break
            jobs.append(job)
        self.deliver(now, sender, Submitted(jobs))

    def _on_end(self, now: int, run: Run, ending: Ending) -> None:
        self.note((now, _ENDED, self.id, run.job, run.attempt, NOBODY, ending))
        self._close_one(now)
        self.deliver(now, self.id, Ended(run.job, run.attempt, ending))

    def _close_one(self, now: int) -> None:
        ledger = self.ledger
        ledger.open -= 1
        ledger.last_close = now
        if not ledger.open:  # the run may be over, which only the engine can tell
            self.agenda.stop_at(now + self.plan.grid.atlas.least_latency)

    def _save_deadline(self, now: int, job: int, deadline: int) -> None:
        if self.journal:
            self.journal.append([(now, Kind.DEADLINE, self.id, job, 0, NOBODY, deadline)])
