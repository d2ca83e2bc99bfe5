"""One attempt on a cluster, from when it takes a pilot until its output is here.

A pilot runs nothing until it has been told by when it must start, and it is told only once the
attempt is known to be staged. So an attempt that is not staged has certainly not run. One that has
started needs no more grants, and is given up only when the batch system says that it is gone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from peergrid.peers.handoff import full_wait
from peergrid.peers.live.requests import ExitStatus, LogFiles, Output
from peergrid.peers.live.site.backend import MARGIN
from peergrid.peers.live.system_clocks import steady_time, wall_time
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import FAR, NEVER, SECOND
from peergrid.policies.scheduler.need import Need
from .calls import PacedCall
from .pilots import Pilot
from .staging import Assignment
from .workdir import HUNDREDTH, stop_order

OBEDIENCE = 30 * SECOND  # on top of its grace. Then the batch system is asked to end the pilot.
TOO_LATE = "its pilot ran out of time before its inputs were there"
UNTOLD = "its pilot did not get its grant in time"


class PilotOrder(NamedTuple):
    pilot: str
    file: str
    text: str
    deadline: int = 0  # that it stands for


@dataclass
class BatchAttempt:
    transfer: PacedCall
    lease: int
    pilot: Pilot | None = None  # None while one from an earlier process is being looked for
    to_stage: Assignment | None = None
    need: Need | None = None
    deadline: int | None = None  # a steady time by which it must start, once that is known
    stop: tuple[Ending, int] | None = None  # with the most grace
    verdict: ExitStatus | None = None
    log_files: LogFiles | None = None  # unknown for one that an earlier process started
    output: Output = field(default_factory=Output)
    logs_ended: tuple[list[int], int] = ([], 0)  # their sizes at the last look, and its time
    is_fetched: bool = False
    _ended: ExitStatus | None = None  # as the batch system has it, while nobody has seen that
    _told_deadline: int = 0
    _told_stop: str = ""
    _stopped_at: int = NEVER  # when its order to stop was there
    _stop_wanted: int = NEVER
    _grace: int = 0

    def orders(self) -> Iterator[PilotOrder]:
        """Those that the pilot has yet to be told."""
        if not (pilot := self.pilot) or self.to_stage or self.verdict:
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

    def judge(self) -> None:
        """Sets the verdict, once the attempt cannot be running."""
        if self.verdict or not (pilot := self.pilot):
            return
        self._grace = self.to_stage.grace if self.to_stage else self._grace
        self._stop_wanted = min(self._stop_wanted, steady_time()) if self.stop else NEVER
        pilot.is_deaf = steady_time() > self._stop_wanted + self._grace + OBEDIENCE
        if self.to_stage and (self.stop or pilot.is_over):
            self.give_up(Ending.RETURNED, None if self.stop else TOO_LATE)
        elif not (pilot.is_over or self._ended):
            return
        elif pilot.folder.last_word:
            self.verdict = self._by_last_word(pilot)
        elif pilot.job and pilot.job.ending and not pilot.job.may_run_on and not self._ended:
            self.verdict = self._by_batch_system(pilot)
        else:
            self._wait_out(pilot)

    def give_up(self, ending: Ending, remark: str | None = None) -> None:
        """It has not run."""
        now, remarks = wall_time(), [remark] if remark else []
        self.verdict, self.is_fetched = ExitStatus(ending, now, now, None, remarks), True

    def _by_batch_system(self, pilot: Pilot) -> ExitStatus:
        job, now = pilot.job, wall_time()
        if pilot.is_requeued:
            return ExitStatus(Ending.PREEMPTED, now, now, None, ["its batch job was requeued"])
        if not job:
            return ExitStatus(Ending.LOST, now, now, None, ["its batch job is gone"])
        if (
            ours := pilot.folder.stop or (self.stop and self.stop[0])
        ) and job.ending is Ending.CANCELLED:
            return ExitStatus(ours, now, now)
        return ExitStatus(job.ending or Ending.LOST, now, now, None, [job.reason])

    def _by_last_word(self, pilot: Pilot) -> ExitStatus:
        assert pilot.folder.last_word
        why, code, started, ended = pilot.folder.last_word
        theirs = self._ended or self._by_batch_system(pilot)
        if why == "late":
            return ExitStatus(Ending.RETURNED, ended, ended, None, [TOO_LATE])
        if why == "unused":
            if theirs.ending is Ending.CANCELLED and not self.stop:
                return theirs
            is_explained = self.stop or (pilot.job and pilot.job.ending)
            return ExitStatus(Ending.RETURNED, ended, ended, None, [] if is_explained else [UNTOLD])
        if why not in ("exit", "signalled"):
            remarks = self._ended.remarks if self._ended else []
            return ExitStatus(Ending[why.upper()], started, ended, None, remarks)
        # A signal may reach the command before its pilot, and a lack of memory only the command.
        was_ended = bool(pilot.job and (pilot.job.ending or pilot.is_requeued))
        if why == "signalled" or theirs.ending is Ending.ERRED or (code and was_ended):
            remarks = theirs.remarks if was_ended else ["its batch script was sent SIGTERM"]
            return ExitStatus(theirs.ending, started, ended, None, remarks)
        return ExitStatus(Ending.ERRED if code else Ending.COMPLETED, started, ended, code)

    def _wait_out(self, pilot: Pilot) -> None:
        """A node that is cut off runs on until it reads the order to stop, or a lease of none."""
        if not self._ended:
            self._ended = self._by_batch_system(pilot)
            self._ended.is_assumed, self.stop = True, self.stop or (self._ended.ending, 0)
        if steady_time() >= self._stopped_at + full_wait(self.lease):
            self.verdict = self._ended
