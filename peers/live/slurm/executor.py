"""Runs a site's attempts in its pilots. Nothing here waits for the cluster: each step takes up the
answers that have come, and makes the calls that are due.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from errno import EAGAIN
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from typing import Any

from peergrid.peers.handoff import AttemptKey
from peergrid.peers.live.files import log_files
from peergrid.peers.live.files.attempt_folders import AttemptFolders, attempt_name
from peergrid.peers.live.requests import PIECE_BYTES, ExitStatus, Invocation, Layout, Output
from peergrid.peers.live.site.backend import time_limit
from peergrid.peers.live.system_clocks import steady_time
from peergrid.peers.outbox import Start
from peergrid.peers.records import WITH_OUTPUT, Ending
from peergrid.peers.simulation.outcome import EngineError
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.scheduler.delegated import UNKNOWN_WAIT, Prospects
from peergrid.policies.scheduler.need import Need, need_of
from .batch_attempt import BatchAttempt
from .bookings import STAGING_RATE, booking_for, lead_time
from .calls import PacedCall
from .estimates import Estimates, Remark
from .job_command import on_a_cluster
from .login import Stop
from .pilots import MOST_FALSE_STARTS, Pilots
from .shell import Replies, last_line, quoted
from .staging import Assignment, StagingFailure, logs_so_far, stage_in, stage_out
from .workdir import PILOTS_STOPPED, Workdir

TRANSFERS = 4  # at once. With the three other calls, that is within what `sshd` takes by default.
POLLS_PER_LEASE = 8  # at least
LONGEST_LOOK = 15 * SECOND  # between looks for a pilot that has started, however long the poll
POLLS_FAILING = 12  # the longest pause between calls that fail


class BatchExecutor:
    def __init__(
        self,
        folder: Path,
        layout: Layout,
        site: int,
        state: str,
        remark: Remark,
        threads: Callable[[int], Executor] = ThreadPoolExecutor,
    ) -> None:
        self._name = layout.grid.names[site]
        self._workdir = workdir = Workdir.of(layout, site, state, folder)
        self._folders, self._lease = AttemptFolders(folder), layout.grid.settings.lease
        self._attempts: dict[AttemptKey, BatchAttempt] = {}
        self._over: dict[AttemptKey, BatchAttempt] = {}  # until their endings are saved
        self._news, self._tell = Pipe(duplex=False)
        self._telling = Lock()
        self._returns: dict[Need, list[int]] = {}  # when attempts could not be staged, in a row
        self._started: dict[AttemptKey, int] = {}  # when this process gave them their pilots
        # A long transfer or a silent controller must not keep a grant from its pilot.
        self._threads, self._transfers = threads(3), threads(TRANSFERS)
        self._surveys, self._orders, self._asking = (self._paced(self._threads) for _ in range(3))
        machine, poll = layout.grid.sites[site].machine, workdir.system.poll
        self._estimates = Estimates(
            workdir,
            self._asking,
            lambda need, is_exact: booking_for(need, machine, workdir.dialect, poll, is_exact),
            remark,
        )
        stop = Stop(folder / PILOTS_STOPPED)
        self._pilots = Pilots(workdir, self._surveys, self._estimates, remark, self._lease, stop)

    @property
    def problem(self) -> str | None:
        if refusal := self._workdir.login.problem:
            return refusal
        calls = self._orders, *(attempt.transfer for attempt in self._attempts.values())
        if problem := self._pilots.problem or next((c.problem for c in calls if c.problem), None):
            return f"it waits for {self._workdir.dialect.title}: {problem}"
        reason = self._pilots.stopped_for
        return reason and f"{reason}, so it submits no more. To go on: peergrid resume {self._name}"

    def resume(self) -> None:
        """Goes on calling the cluster after a refused login, or after pilots were cancelled."""
        self._workdir.login.stop.clear()
        self._pilots.resume()
        transfers = (attempt.transfer for attempt in self._attempts.values())
        for call in (self._surveys, self._orders, self._asking, *transfers):
            call.retry()

    def open(self) -> Connection:
        """Readable when an answer has come."""
        return self._news

    # For the scheduler.

    def prospects(self) -> Prospects:
        waits = self._estimates.waits
        if self._pilots.problem or self._pilots.stopped_for:  # whatever it estimated before
            waits = {need: None if wait is None else UNKNOWN_WAIT for need, wait in waits.items()}
        return Prospects(self._pilots.ready(), waits)

    def ask(self, need: Need) -> bool:
        return self._estimates.ask(need) or self._surveys.is_cut_off

    def want(self, demand: Mapping[Need, int]) -> None:
        self._pilots.want(demand)
        self._make_calls()

    def may_have_strays(self) -> bool:
        pilots = self._pilots.all.values()
        return not self._pilots.is_known or any(pilot.is_stray for pilot in pilots)

    # For the backend.

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None:
        job, key = start.job, (start.job.id, start.attempt)
        if not (pilot := self._pilots.take(need := need_of(job))):
            raise OSError(EAGAIN, "its pilot has gone")
        invocation = on_a_cluster(invocation, job, layout, site)
        limit, spare = time_limit(job, start.limit), lead_time(need, self._workdir.system.poll)
        # Its pilot was booked before its parents' outputs were known, so they use its own time.
        inherited = sum(archive.size for archive in invocation.inputs if archive.job)
        spare += min(inherited // STAGING_RATE * SECOND, limit // 2)
        to_stage = Assignment(invocation, limit, (job.terms or PLAIN).overrun, spare)
        self._attempts[key] = attempt = BatchAttempt(
            self._paced(self._transfers), self._lease, pilot, to_stage, need, start.deadline
        )
        self._started[key] = steady_time()
        attempt.log_files = invocation.log_files
        if invocation.problem:
            attempt.give_up(Ending.ERRED, invocation.problem)

    def adopt(self, key: AttemptKey) -> bool:
        self._attempts[key] = BatchAttempt(self._paced(self._transfers), self._lease)
        return True

    def last_status(self, key: AttemptKey) -> None:
        """All are adopted."""

    def steer(self, key: AttemptKey, **change: Any) -> None:
        if attempt := self._attempts.get(key):
            attempt.deadline = change.get("deadline", attempt.deadline)
            if "ending" in change:
                ending, most = attempt.stop or (change["ending"], NEVER)
                attempt.stop = ending, min(most, change["most_grace"])

    def endings(self, wait: bool = False) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        if wait:
            self._pilots.want({})
            self._make_calls()
            self._news.poll(0.1)
        while self._news.poll():
            self._news.recv_bytes()
        self._pilots.take_up()
        self._estimates.take_up()
        self._orders.take_up()
        for key, attempt in list(self._attempts.items()):
            attempt.transfer.take_up()
            if not (attempt.pilot or attempt.verdict):
                self._find(key, attempt)
            attempt.judge()
            verdict = attempt.verdict
            if verdict and (attempt.is_fetched or verdict.ending not in WITH_OUTPUT):
                self._over[key] = self._attempts.pop(key)
                if attempt.need:
                    self._count_return(attempt.need, verdict, self._started.pop(key))
                yield key, verdict

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        attempt = self._over[key]
        if invocation.log_files and not attempt.log_files:
            status.remarks += log_files.deliver(invocation.log_files, self._folders.of(key))
        return attempt.output

    def logs(self, key: AttemptKey, offsets: Sequence[int]) -> list[bytes]:
        """Call this in a thread, as it waits for the cluster. It looks for more once a poll."""
        attempt = self._attempts.get(key)
        if not (attempt and attempt.pilot) or attempt.to_stage:
            return [b"", b""]
        ends, looked = attempt.logs_ended
        if ends == list(offsets) and steady_time() < looked + self._workdir.system.poll:
            return [b"", b""]
        pieces = logs_so_far(self._workdir, attempt.pilot.name, offsets)
        if max(map(len, pieces)) < PIECE_BYTES:
            ends = [offset + len(piece) for offset, piece in zip(offsets, pieces, strict=True)]
            attempt.logs_ended = ends, steady_time()
        return pieces

    def clear(self, key: AttemptKey) -> None:
        if (attempt := self._over.pop(key, None)) and attempt.pilot:
            self._pilots.discard(attempt.pilot)
        self._folders.clear(key)

    def clear_all(self) -> None:
        self._folders.clear_all()
        with suppress(EngineError):  # `down` tries again, waits for the jobs to end, and tells
            self._workdir.cancel_all(p.name for p in self._pilots.all.values() if p.is_over)

    def close(self) -> None:
        for threads in (self._threads, self._transfers):
            threads.shutdown(wait=False, cancel_futures=True)

    def _paced(self, threads: Executor) -> PacedCall:
        poll, most = self._workdir.system.poll, self._lease // POLLS_PER_LEASE
        longest, longest_failing = min(poll, LONGEST_LOOK, most), min(POLLS_FAILING * poll, most)
        return PacedCall(threads, self._wake, longest, longest_failing)

    def _wake(self, _: object) -> None:
        with self._telling:
            self._tell.send_bytes(b"")

    def _find(self, key: AttemptKey, attempt: BatchAttempt) -> None:
        """Its folder is enough, so that orders reach it while the controller is down."""
        pilots = self._pilots.all.values()
        if pilot := next((p for p in pilots if p.folder.taken == attempt_name(key)), None):
            attempt.pilot, pilot.is_taken = pilot, True
            if not pilot.folder.is_staged:  # a predecessor on another node may yet start it
                attempt.stop = attempt.stop or (Ending.RETURNED, 0)
        elif self._pilots.is_known and not any(pilot.may_hide_an_attempt for pilot in pilots):
            attempt.give_up(Ending.LOST, "its site restarted, and found no trace of it")

    def _count_return(self, need: Need, verdict: ExitStatus, started: int) -> None:
        """Home would plan such a job again for ever, since it has lost nothing.

        Attempts that were under way together count once, as one lost connection returns them all.
        """
        if verdict.ending is not Ending.RETURNED:
            self._returns.pop(need, None)
        elif verdict.remarks and started > max(self._returns.setdefault(need, []), default=0):
            self._returns[need].append(steady_time())
            if len(self._returns[need]) >= MOST_FALSE_STARTS:
                self._estimates.refuse(need, verdict.remarks[0])

    def _make_calls(self) -> None:
        if not self._surveys.is_cut_off:
            self._estimates.advance(self._pilots.longest_wait)
        self._pilots.advance()
        if self._surveys.is_cut_off:  # the surveys alone find out when it is back
            return
        for key, attempt in self._attempts.items():
            if attempt.pilot and attempt.transfer.is_due:
                self._transfer(attempt, attempt.pilot.name, key)
        self._orders.hurry()
        if self._orders.is_due:
            self._send_orders()

    def _transfer(self, attempt: BatchAttempt, pilot: str, key: AttemptKey) -> None:
        def sent(failure: StagingFailure | None) -> None:
            attempt.to_stage = None
            if failure:
                attempt.give_up(*failure)

        def fetched(answer: tuple[ExitStatus, Output]) -> None:
            (attempt.verdict, attempt.output), attempt.is_fetched = answer, True

        where = self._workdir, pilot, self._folders, key
        if attempt.verdict and not attempt.is_fetched:
            attempt.transfer.begin(
                partial(stage_out, *where, attempt.verdict, attempt.log_files), fetched
            )
        elif attempt.to_stage and not attempt.verdict:
            attempt.transfer.begin(partial(stage_in, *where, attempt.to_stage), sent)

    def _send_orders(self) -> None:
        orders = [(a, order) for a in self._attempts.values() for order in a.orders()]

        def note(replies: Replies) -> None:
            self._surveys.hurry()
            for number, (attempt, order) in enumerate(orders):
                if not replies[str(number)].code:
                    attempt.note_told(order)
            for reply in (reply for reply in replies.values() if reply.code):
                raise EngineError(last_line(reply.text))

        if not orders:
            self._orders.failure = None
            return
        script = self._workdir.enter + "\n".join(
            f"step {number} put {quoted(order.pilot, order.file, order.text)}"
            for number, (_, order) in enumerate(orders)
        )
        self._orders.begin(partial(self._workdir.shell.steps, script), note)
