"""The attempts that a live site has started, between its peer and its executor."""

from msgspec import Struct, msgpack

from peergrid.peers.engines.live.file_transfer import ExitStatus, Invocation
from peergrid.peers.engines.live.host import LiveHost
from peergrid.peers.engines.live.processes import AttemptKey, Processes
from peergrid.peers.engines.live.store import INVOCATION
from peergrid.peers.events import Ended
from peergrid.peers.outbox import Command, Extend, Start, Stop
from peergrid.peers.records import NOBODY, RESULTS, Ending, Kind, Record
from peergrid.policies.scheduler.scheduler import Pace
from peergrid.policies.timebase import NEVER, SECOND

PAUSE_AFTER_NO_ROOM = 5 * SECOND  # before the job is planned again, perhaps here
_UNSTARTED = ExitStatus(Ending.RETURNED, 0, 0)


class LiveRun(Struct):
    started: int
    deadline: int = NEVER
    dropped: int = NEVER  # when the peer gave its slots to others
    unstarted_until: int | None = None


class LiveBackend:
    host: LiveHost  # a new one after each change of layout

    def __init__(self, executor: Processes) -> None:
        self.executor = executor
        self.open: dict[AttemptKey, LiveRun] = {}
        self.spent: list[AttemptKey] = []  # their folders go once their endings are saved

    def observe(self, records: list[Record]) -> None:
        for time, kind, _, job, attempt, _, value in records:
            if kind == Kind.STARTED:
                self.open[job, attempt] = LiveRun(time)
            elif (run := self.open.get((job, attempt))) is None:
                continue
            elif kind == Kind.ENDED:
                del self.open[job, attempt]
            elif kind == Kind.DEADLINE:
                run.deadline = value
            elif kind == Kind.DROPPED:
                run.dropped = time

    def close_earlier_ones(self) -> None:
        """After a death. An attempt that ended in time keeps its result; the others are lost."""
        host = self.host
        self.observe(host.store.journal()[0])
        for key, run in list(self.open.items()):
            latest_end = min(host.now(), run.deadline) + host.layout.epoch
            self._close(key, self.executor.last_note(key) or ExitStatus(Ending.LOST, 0, latest_end))

    def stop_all(self) -> None:
        """For `down`. The peer hears of it from its journal, and it does not count as a loss."""
        for key in self.open:
            self.executor.stop(key, Ending.PREEMPTED)
        while any(run.unstarted_until is None for run in self.open.values()):
            self.executor.watchdog.poll(None)
            self.collect()
        for key in list(self.open):
            self._close(key, _UNSTARTED)

    def execute(self, command: Command) -> None:
        host = self.host
        if isinstance(command, Start):
            self._start(command)
            return
        if not isinstance(command, Extend | Pace | Stop):
            return
        key = max((key for key in self.open if key[0] == command.job), default=None)
        if key is None:
            return
        if isinstance(command, Extend):
            self._note_deadline(key, command.deadline)
            self.executor.extend(key, command.deadline + host.layout.epoch)
        elif isinstance(command, Pace):
            self.executor.pace(key, command.rate)
        else:
            self.executor.stop(key, command.ending)

    def collect(self) -> None:
        """Tell the peer of the attempts that have ended."""
        host = self.host
        endings = list(self.executor.endings())
        for key, run in self.open.items():
            if run.unstarted_until is not None and run.unstarted_until <= host.now():
                endings.append((key, _UNSTARTED))
        for key, note in endings:
            self._close(key, note)
            host.post(Ended(*key, note.ending))

    def _start(self, start: Start) -> None:
        host, key = self.host, (start.job.id, start.attempt)
        if start.deadline != NEVER:
            self._note_deadline(key, start.deadline)
        try:
            if invocation := self._invocation(key[0]):
                self.executor.start(start, invocation, host.layout, host.id)
                return
        except OSError:
            pass  # no room for its inputs, which is no fault of the job's
        self.open[key].unstarted_until = host.now() + PAUSE_AFTER_NO_ROOM

    def _close(self, key: AttemptKey, note: ExitStatus) -> None:
        host, run = self.host, self.open.pop(key)
        is_wanted = run.dropped == NEVER and note.ending in (*RESULTS, Ending.CANCELLED)
        if is_wanted and (invocation := self._invocation(key[0])):
            output = self.executor.output(key, invocation, note)
            host.payloads.append((*key, msgpack.encode(note), msgpack.encode(output)))
        end = max(run.started, min(note.ended - host.layout.epoch, run.dropped))
        host.note((end, Kind.ENDED, host.id, *key, NOBODY, note.ending))
        self.spent.append(key)

    def _invocation(self, job: int) -> Invocation | None:
        payload = self.host.store.payload(job, INVOCATION)
        return payload and msgpack.decode(payload[3], type=Invocation)

    def _note_deadline(self, key: AttemptKey, deadline: int) -> None:
        self.host.note((self.host.now(), Kind.DEADLINE, self.host.id, *key, NOBODY, deadline))
