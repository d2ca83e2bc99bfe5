"""The executor that runs a site's attempts on a Slurm cluster, inside pilots.

A *pilot* is a batch job that gets nodes and then waits for work: see `pilots.py`. An attempt takes
a pilot that has started. Its command and inputs are copied to the pilot's folder, which is called
*staging*. The pilot is then told the deadline by which it must start the command. A pilot runs
nothing before it is told that, so an attempt that is not staged has certainly not run. An attempt
that has started needs no more grants from its home, and is given up only when the batch system says
that it is gone.

A *need* is what a job asks for, without the job's identity. Jobs with the same need can use the
same pilots.

Nothing here waits for the cluster. Each step handles the answers that have come, and makes the
calls that are due.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from errno import EAGAIN
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from peergrid.peers.handoff import AttemptKey, full_wait
from peergrid.peers.live.files import log_files
from peergrid.peers.live.files.attempt_folders import AttemptFolders, attempt_name
from peergrid.peers.live.requests import (
    PIECE_BYTES,
    ExitStatus,
    Invocation,
    Layout,
    LogFiles,
    Output,
)
from peergrid.peers.live.site.backend import MARGIN, time_limit
from peergrid.peers.live.system_clocks import steady_time, wall_time
from peergrid.peers.outbox import Start
from peergrid.peers.outcome import EngineError
from peergrid.peers.records import WITH_OUTPUT, Ending
from peergrid.policies.model.job import PLAIN
from peergrid.policies.model.timebase import FAR, NEVER, SECOND
from peergrid.policies.scheduler.delegated import UNKNOWN_WAIT, BatchStatus
from peergrid.policies.scheduler.need import Need, need_of
from .bookings import STAGING_RATE, Estimates, Remark, booking_for, lead_time
from .calls import PacedCall
from .job_command import on_a_cluster
from .pilots import MOST_FALSE_STARTS, Pilot, Pilots
from .shell import Replies, Stop, last_line, quoted
from .staging import Assignment, StagingFailure, logs_so_far, stage_in, stage_out
from .workdir import HUNDREDTH, PILOTS_STOPPED, Workdir, stop_order

# A pilot has this long to stop, on top of its grace. Then the batch system is asked to end it.
STOP_TIMEOUT = 30 * SECOND
TOO_LATE = "its pilot ran out of time before its inputs were there"
NO_GRANT = "its pilot did not get its grant in time"

# This many transfers run at once. A site also has one connection each for surveys, orders and
# estimates, and the total is within what `sshd` allows by default.
TRANSFERS = 4
POLLS_PER_LEASE = 8  # The cluster is called at least this often in each lease.
# While calls succeed, the site checks its pilots at least this often, even if `poll` is longer.
LONGEST_LOOK = 15 * SECOND
POLLS_FAILING = 12  # While calls fail, the pause between them grows to this many polls.


class PilotOrder(NamedTuple):
    """A text to write in one of a pilot's files."""

    pilot: str
    file: str
    text: str
    deadline: int = 0  # This is the deadline that the order conveys, or 0 in an order to stop.


@dataclass
class BatchAttempt:
    """One attempt on a cluster, from when it takes a pilot until its output is here."""

    transfer: PacedCall
    lease: int
    pilot: Pilot | None = None  # It is None while an earlier process's pilot is being looked for.
    to_stage: Assignment | None = None
    need: Need | None = None
    deadline: int | None = None  # It must start by this steady time, once that is known.
    stop: tuple[Ending, int] | None = None  # A stop has an ending and the longest grace allowed.
    final_status: ExitStatus | None = None
    # The log files are unknown if an earlier process started the attempt.
    log_files: LogFiles | None = None
    output: Output = field(default_factory=Output)
    # This has the logs' sizes at the last look, and the time of that look.
    logs_ended: tuple[list[int], int] = ([], 0)
    is_fetched: bool = False
    # This is the batch system's account of an end that the pilot has not confirmed.
    _ended: ExitStatus | None = None
    _told_deadline: int = 0
    _told_stop: str = ""
    _stopped_at: int = NEVER  # This is when the site learned that its stop order was written.
    _stop_wanted: int = NEVER
    _grace: int = 0

    def orders(self) -> Iterator[PilotOrder]:
        """Yields the orders that the pilot has yet to be given."""
        if not (pilot := self.pilot) or self.to_stage or self.final_status:
            return
        if self.stop:
            ending, most = self.stop
            if (text := stop_order(ending, None if most == NEVER else most)) != self._told_stop:
                yield PilotOrder(pilot.name, "stop", text)
        if self.deadline and pilot.reading and not (self._ended or self._told_deadline):
            now = steady_time()
            until = pilot.clock_at(now) + min(self.deadline, FAR) - now - self.lease // MARGIN
            yield PilotOrder(
                pilot.name, "until", f"until={max(1, until // HUNDREDTH)}", self.deadline
            )

    def note_told(self, order: PilotOrder) -> None:
        if order.deadline:
            self._told_deadline = order.deadline
        else:
            self._told_stop, self._stopped_at = order.text, min(self._stopped_at, steady_time())

    def decide_ending(self) -> None:
        """Sets `final_status`, once the attempt cannot be running any more."""
        if self.final_status or not (pilot := self.pilot):
            return
        self._grace = self.to_stage.grace if self.to_stage else self._grace
        self._stop_wanted = min(self._stop_wanted, steady_time()) if self.stop else NEVER
        pilot.ignores_stop = steady_time() > self._stop_wanted + self._grace + STOP_TIMEOUT
        if self.to_stage and (self.stop or pilot.is_over):
            self.give_up(Ending.RETURNED, None if self.stop else TOO_LATE)
        elif not (pilot.is_over or self._ended):
            return
        elif pilot.folder.exit_report:
            self.final_status = self._by_exit_report(pilot)
        elif pilot.job and pilot.job.ending and not pilot.job.may_run_on and not self._ended:
            self.final_status = self._by_batch_system(pilot)
        else:
            self._wait_out(pilot)

    def give_up(self, ending: Ending, remark: str | None = None) -> None:
        """Ends an attempt that has not run."""
        now, remarks = wall_time(), [remark] if remark else []
        self.final_status, self.is_fetched = ExitStatus(ending, now, now, None, remarks), True

    def _by_batch_system(self, pilot: Pilot) -> ExitStatus:
        """Returns the status that the batch system's listing implies."""
        job, now = pilot.job, wall_time()
        if pilot.is_requeued:
            return ExitStatus(Ending.PREEMPTED, now, now, None, ["its batch job was requeued"])
        if not job:
            return ExitStatus(Ending.LOST, now, now, None, ["its batch job is gone"])
        ours = pilot.folder.stop or (self.stop and self.stop[0])
        if ours and job.ending is Ending.CANCELLED:
            return ExitStatus(ours, now, now)
        return ExitStatus(job.ending or Ending.LOST, now, now, None, [job.reason])

    def _by_exit_report(self, pilot: Pilot) -> ExitStatus:
        """Returns the status that the pilot reported, corrected by what the batch system says."""
        assert pilot.folder.exit_report
        why, code, started, ended = pilot.folder.exit_report
        theirs = self._ended or self._by_batch_system(pilot)
        if why == "late":
            return ExitStatus(Ending.RETURNED, ended, ended, None, [TOO_LATE])
        if why == "unused":
            if theirs.ending is Ending.CANCELLED and not self.stop:
                return theirs
            is_explained = self.stop or (pilot.job and pilot.job.ending)
            return ExitStatus(
                Ending.RETURNED, ended, ended, None, [] if is_explained else [NO_GRANT]
            )
        if why not in ("exit", "signalled"):
            remarks = self._ended.remarks if self._ended else []
            return ExitStatus(Ending[why.upper()], started, ended, None, remarks)
        # The command's exit code may hide the real cause. A signal from Slurm may reach the command
        # before it reaches the pilot, and a lack of memory kills only the command.
        was_ended = bool(pilot.job and (pilot.job.ending or pilot.is_requeued))
        if why == "signalled" or theirs.ending is Ending.ERRED or (code and was_ended):
            remarks = theirs.remarks if was_ended else ["its batch script was sent SIGTERM"]
            return ExitStatus(theirs.ending, started, ended, None, remarks)
        return ExitStatus(Ending.ERRED if code else Ending.COMPLETED, started, ended, code)

    def _wait_out(self, pilot: Pilot) -> None:
        """Ends an attempt whose pilot did not report its end, but only after waiting a full lease.

        The pilot's node may merely be cut off. It then runs on until it reads the order to stop, or
        until it has been unable to read its orders for a lease.
        """
        if not self._ended:
            self._ended = self._by_batch_system(pilot)
            self._ended.is_assumed, self.stop = True, self.stop or (self._ended.ending, 0)
        if steady_time() >= self._stopped_at + full_wait(self.lease):
            self.final_status = self._ended


class BatchExecutor:
    """An `Executor` for the site's backend, and a `BatchQueue` for its scheduler."""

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
        # Attempts that have ended stay here until their endings are saved.
        self._over: dict[AttemptKey, BatchAttempt] = {}
        self._news, self._tell = Pipe(duplex=False)
        self._telling = Lock()
        # For each need, this has the times at which its attempts were handed back without starting.
        # Any other ending clears the list.
        self._returns: dict[Need, list[int]] = {}
        # This maps each attempt to the time at which this process gave it a pilot.
        self._started: dict[AttemptKey, int] = {}
        # Transfers have their own threads, and so does each other kind of call. So a long transfer
        # or a silent Slurm controller cannot delay a pilot's order to start.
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
        """Returns a connection that becomes readable when an answer has come."""
        return self._news

    # The scheduler calls these methods.

    def batch_status(self) -> BatchStatus:
        waits = self._estimates.waits
        # Earlier estimates mean nothing while no pilot can be submitted.
        if self._pilots.problem or self._pilots.stopped_for:
            waits = {need: None if wait is None else UNKNOWN_WAIT for need, wait in waits.items()}
        return BatchStatus(self._pilots.ready(), waits)

    def ask(self, need: Need) -> bool:
        return self._estimates.ask(need) or self._surveys.is_cut_off

    def want(self, demand: Mapping[Need, int]) -> None:
        self._pilots.want(demand)
        self._make_calls()

    def may_have_unknown_attempts(self) -> bool:
        pilots = self._pilots.all.values()
        return not self._pilots.is_known or any(pilot.has_unknown_attempt for pilot in pilots)

    # The backend calls these methods.

    def start(self, start: Start, invocation: Invocation, layout: Layout, site: int) -> None:
        job, key = start.job, (start.job.id, start.attempt)
        need = need_of(job)
        if not (pilot := self._pilots.take(need)):
            raise OSError(EAGAIN, "its pilot has gone")
        invocation = on_a_cluster(invocation, job, layout, site)
        limit, spare = time_limit(job, start.limit), lead_time(need, self._workdir.system.poll)
        # The pilot's time limit was chosen before the outputs of the job's parents were known. So
        # the time to stage those comes out of the job's own time.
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
        """Returns None. The backend calls this only if `adopt` fails, which it never does here."""

    def steer(self, key: AttemptKey, **change: Any) -> None:
        if attempt := self._attempts.get(key):
            attempt.deadline = change.get("deadline", attempt.deadline)
            if "ending" in change:
                ending, most = attempt.stop or (change["ending"], NEVER)
                attempt.stop = ending, min(most, change["most_grace"])

    def endings(self, wait: bool = False) -> Iterator[tuple[AttemptKey, ExitStatus]]:
        """Handles the answers that have come, and yields the attempts that are over and fetched."""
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
            if not (attempt.pilot or attempt.final_status):
                self._find(key, attempt)
            attempt.decide_ending()
            final_status = attempt.final_status
            if final_status and (attempt.is_fetched or final_status.ending not in WITH_OUTPUT):
                self._over[key] = self._attempts.pop(key)
                if attempt.need:
                    self._count_return(attempt.need, final_status, self._started.pop(key))
                yield key, final_status

    def output(self, key: AttemptKey, invocation: Invocation, status: ExitStatus) -> Output:
        attempt = self._over[key]
        if invocation.log_files and not attempt.log_files:
            status.remarks += log_files.deliver(invocation.log_files, self._folders.of(key))
        return attempt.output

    def logs(self, key: AttemptKey, offsets: Sequence[int]) -> list[bytes]:
        """Returns more of a running attempt's logs.

        This method waits for the cluster, so call it in a thread. After reading to the end of the
        logs, it does not ask the cluster for more until one `poll` interval has passed.
        """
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
        # `down` tries again, waits for the jobs to end, and reports any failure.
        with suppress(EngineError):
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
        """Finds an adopted attempt's pilot by its folder, so the controller need not be up."""
        pilots = self._pilots.all.values()
        if pilot := next((p for p in pilots if p.folder.taken == attempt_name(key)), None):
            attempt.pilot, pilot.is_taken = pilot, True
            # The site's old process may still be alive on another node, and might yet start the
            # job.
            if not pilot.folder.is_staged:
                attempt.stop = attempt.stop or (Ending.RETURNED, 0)
        elif self._pilots.is_known and not any(pilot.may_hide_an_attempt for pilot in pilots):
            attempt.give_up(Ending.LOST, "its site restarted, and found no trace of it")

    def _count_return(self, need: Need, final_status: ExitStatus, started: int) -> None:
        """Refuses a need whose attempts keep being handed back without starting.

        The home would otherwise place such a job again for ever, since these attempts do not count
        as lost runs. Attempts that were under way together count once, as one lost connection
        returns them all.
        """
        if final_status.ending is not Ending.RETURNED:
            self._returns.pop(need, None)
        elif final_status.remarks and started > max(self._returns.setdefault(need, []), default=0):
            self._returns[need].append(steady_time())
            if len(self._returns[need]) >= MOST_FALSE_STARTS:
                self._estimates.refuse(need, final_status.remarks[0])

    def _make_calls(self) -> None:
        if not self._surveys.is_cut_off:
            self._estimates.advance(self._pilots.longest_wait)
        self._pilots.advance()
        # While the cluster is out of reach, only the surveys go on, to find out when it is back.
        if self._surveys.is_cut_off:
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
            (attempt.final_status, attempt.output), attempt.is_fetched = answer, True

        where = self._workdir, pilot, self._folders, key
        if attempt.final_status and not attempt.is_fetched:
            attempt.transfer.begin(
                partial(stage_out, *where, attempt.final_status, attempt.log_files), fetched
            )
        elif attempt.to_stage and not attempt.final_status:
            attempt.transfer.begin(partial(stage_in, *where, attempt.to_stage), sent)

    def _send_orders(self) -> None:
        """Writes all the pending orders to their pilots' folders, over one connection."""
        orders = [(a, order) for a in self._attempts.values() for order in a.orders()]

        def note(replies: Replies) -> None:
            self._surveys.hurry()
            for number, (attempt, order) in enumerate(orders):
                if not replies[str(number)].code:
                    attempt.note_told(order)
            for reply in replies.values():
                if reply.code:
                    raise EngineError(last_line(reply.text))

        if not orders:
            self._orders.failure = None
            return
        script = self._workdir.enter + "\n".join(
            f"step {number} put {quoted(order.pilot, order.file, order.text)}"
            for number, (_, order) in enumerate(orders)
        )
        self._orders.begin(partial(self._workdir.shell.steps, script), note)
