"""Keeps as many pilots in a batch system's queue as the site can use.

Nothing about them is saved here. Each *survey* lists the site's batch jobs and their folders, and
then cancels and submits, all in one call. So a new process finds them again. A pilot's folder is
marked before its job is submitted, and stands for that job for a while if the answer is lost.
"""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, zip_longest

from peergrid.peers.engines.live.backend import MARGIN
from peergrid.peers.engines.live.kernel import steady_time
from peergrid.peers.engines.live.layout import wall_time
from peergrid.peers.engines.outcome import EngineError
from peergrid.policies.scheduler.need import Need
from peergrid.policies.timebase import MINUTE, SECOND
from .calls import PacedCall
from .dialect import BatchJob, Booking, Denial
from .estimates import Estimates, Remark
from .shell import Reply, last_line, quoted
from .workdir import HUNDREDTH, PILOT, PilotFolder, Workdir, read_folders

DOUBT = MINUTE  # for which a job may yet appear, after a submission whose outcome is not known
KEPT_AFTER_RESTART = 90 * SECOND  # since homes must first offer their jobs again
IDLE = MINUTE  # and three polls: for so long a pilot holds its nodes for no attempt
DRIFT = 1000  # clocks are taken to part by no more than one in this many
MOST_FALSE_STARTS = 3


@dataclass
class Pilot:
    name: str  # of its folder, which begins with that of its need
    doubt_until: int
    job: BatchJob | None = None
    folder: PilotFolder = field(default_factory=PilotFolder)
    lead: int | None = None  # its node's clock is at least this far ahead of ours
    is_taken: bool = False  # by an attempt of this process
    is_spent: bool = False
    is_deaf: bool = False  # it has not obeyed an order to stop
    had_begun: bool = False  # before `job` was listed

    @property
    def need(self) -> str:
        return self.name.partition("-")[0]

    @property
    def is_requeued(self) -> bool:
        return bool(self.job and self.job.is_pending and self.had_begun)

    @property
    def is_over(self) -> bool:
        if self.job:
            return self.job.is_over or self.is_requeued
        return steady_time() >= self.doubt_until

    @property
    def is_free(self) -> bool:
        is_used = self.is_taken or self.is_spent or self.folder.taken or self.folder.last_word
        return not (is_used or self.is_over)

    @property
    def is_ready(self) -> bool:
        return self.is_free and self.lead is not None and bool(self.job and not self.job.is_pending)


class Pilots:
    def __init__(
        self,
        workdir: Workdir,
        call: PacedCall,
        book: Callable[[Need], Booking],
        estimates: Estimates,
        remark: Remark,
        lease: int,
    ) -> None:
        self._workdir, self._call, self._book = workdir, call, book
        self._estimates, self._remark = estimates, remark
        self.all: dict[str, Pilot] = {}  # the oldest first
        self.is_known = False  # a survey has listed them
        self._demand: Mapping[Need, int] = {}
        self._found: set[str] = set()  # by the first survey
        self._keep_found_until = self._surveyed = self._submit_from = 0
        self._false_starts = Counter[str]()  # in a row, by need
        times = IDLE + 3 * workdir.system.poll, lease, lease // MARGIN
        pause = min(2, lease / MARGIN / SECOND)
        self._script = f"pilot.sh {' '.join(str(t // HUNDREDTH) for t in times)} {pause:g}"

    def want(self, demand: Mapping[Need, int]) -> None:
        if demand != self._demand:
            self._demand = demand
            self._call.hurry()

    def ready(self) -> dict[Need, int]:
        """None count while the cluster is out of reach, since none could get its attempt."""
        counts = Counter(pilot.need for pilot in self.all.values() if pilot.is_ready)
        needs = self._demand if counts and not self._call.problem else ()
        return {need: count for need in needs if (count := counts[need.name])}

    def take(self, need: Need) -> Pilot | None:
        name = need.name
        pilot = next((p for p in self.all.values() if p.need == name and p.is_ready), None)
        if pilot:
            pilot.is_taken = True
        return pilot

    def discard(self, pilot: Pilot) -> None:
        pilot.is_spent = True
        self._call.hurry()

    def take_up(self) -> None:
        self._call.take_up()

    def advance(self) -> None:
        if not self._call.is_due or (self.is_known and not self.all and not self._demand):
            return
        workdir, dialect = self._workdir, self._workdir.dialect
        new = self._balance() if self.is_known and not self._call.problem else {}
        self.all |= {name: Pilot(name, steady_time() + DOUBT) for name in new}
        unwanted = [p for p in self.all.values() if self.is_known and self._is_unwanted(p)]
        to_end = [*unwanted, *(pilot for pilot in self.all.values() if pilot.is_deaf)]
        living = {pilot.job.id for pilot in to_end if pilot.job and not pilot.job.is_over}
        gone = [p.name for p in unwanted if p.is_over and not p.is_requeued]
        lines = [workdir.enter, *[f"remove {quoted(*gone)}"] * bool(gone)]
        if new:
            lines.append(f"printf %s {quoted(PILOT)} >pilot.sh && mkdir {quoted(*new)} || exit")
        lines += [f"step queue {dialect.listing(workdir.label)}", "answer=$?"]
        lines += ["step folders list_folders", "((answer)) && exit"]
        lines += [f"step cancel {dialect.cancellation(living)}"] * bool(living)
        for name, need in new.items():
            command = dialect.submission(self._book(need), workdir.label, name)
            lines.append(f": >{name}/sent && step {name} {command} {self._script} || exit")
        then = partial(self._note, new, gone, wall_time())
        self._call.begin(partial(workdir.shell.steps, "\n".join(lines)), then)

    def _is_unwanted(self, pilot: Pilot) -> bool:
        return pilot.is_spent or not (pilot.is_taken or pilot.is_free)

    def _balance(self) -> dict[str, Need]:
        """Marks the pilots that are too many, and names those to submit."""
        free: dict[str, list[Pilot]] = {}
        for pilot in (pilot for pilot in self.all.values() if pilot.is_free):
            free.setdefault(pilot.need, []).append(pilot)
        wanted = {need.name: count for need, count in self._demand.items()}
        kept = self._found if steady_time() < self._keep_found_until else ()
        for name, pilots in free.items():
            pilots.sort(key=lambda pilot: not pilot.is_ready)
            for pilot in pilots[wanted.get(name, 0) :]:
                pilot.is_spent = bool(pilot.job) and pilot.name not in kept
        return {} if steady_time() < self._submit_from else self._make_up(free)

    def _make_up(self, free: dict[str, list[Pilot]]) -> dict[str, Need]:
        """Needs take turns."""
        most = self._workdir.system.max_queued
        waiting = [[p for p in pilots if p.is_free and not p.is_ready] for pilots in free.values()]
        room = most - sum(map(len, waiting))
        unserved = sum(need.name not in free for need in self._demand)
        # Each need gets one if it can, or wide jobs could shut out those that would start at once.
        while room < unserved and len(deepest := max(waiting, key=len, default=[])) > 1:
            deepest.pop().is_spent, room = True, room + 1
        lacking = [
            [need] * min(most, count - len(free.get(need.name, ())))
            for need, count in sorted(self._demand.items(), key=lambda d: d[0].name in free)
        ]
        turns: Iterator[Need] = filter(None, chain.from_iterable(zip_longest(*lacking)))
        return {f"{n.name}-{secrets.token_hex(6)}": n for n in islice(turns, max(0, room))}

    def _note(
        self, new: dict[str, Need], gone: list[str], asked: int, replies: dict[str, Reply]
    ) -> None:
        dialect, now, before = self._workdir.dialect, steady_time(), self._summary()
        folders = dict(read_folders(replies["folders"].text, asked))
        queue = replies["queue"]
        listed = sorted(dialect.listed(queue.text), key=lambda job: not job.is_over)
        jobs = {job.folder: job for job in listed}
        for name in [*folders, *(name for name, job in jobs.items() if not job.is_over)]:
            self.all.setdefault(name, Pilot(name, now + DOUBT))
        for name, pilot in list(self.all.items()):
            if not queue.code:
                self._note_job(pilot, jobs.get(name))
            if name in folders:
                self._note_folder(pilot, folders[name], now)
            elif not (pilot.is_taken and not pilot.is_spent) and (name in gone or not pilot.job):
                del self.all[name]
            elif not pilot.is_taken:
                pilot.is_spent = True
        for name, need in new.items():
            self._note_submission(self.all[name], need, replies.get(name))
        self._surveyed = now
        if queue.code:
            raise EngineError(last_line(queue.text))
        if not self.is_known:
            self._found, self._keep_found_until = set(self.all), now + KEPT_AFTER_RESTART
        self.is_known = True
        if new or self._summary() != before:
            self._call.hurry()

    def _note_job(self, pilot: Pilot, job: BatchJob | None) -> None:
        was_free = pilot.is_free
        pilot.had_begun = pilot.folder.has_begun
        if job or pilot.job or pilot.folder.has_begun:
            pilot.doubt_until = 0
        pilot.job, title = job, self._workdir.dialect.title
        if job and job.is_hopeless and was_free:
            pilot.is_spent = True
            self._refuse(pilot, job.reason)
        elif job and job.is_pending and was_free:
            self._remark(f"pilot {pilot.need}", f"it waits in {title} for {job.reason}")
        elif job and job.is_over and was_free and not pilot.folder.has_begun:
            self._remark(f"pilot {pilot.need}", f"it is queued again, since {job.reason}")

    def _note_folder(self, pilot: Pilot, folder: PilotFolder, now: int) -> None:
        pilot.folder = folder
        if not folder.is_sent:
            pilot.doubt_until = 0
        if folder.beat is not None:
            lead = folder.beat - now  # it was written before now, however long before
            earlier = lead if pilot.lead is None else pilot.lead - (now - self._surveyed) // DRIFT
            if pilot.lead is None:
                self._false_starts.pop(pilot.need, None)
                self._remark(f"pilot {pilot.need}", None)
            pilot.lead = max(lead, earlier)
        elif pilot.job and pilot.job.has_failed and not pilot.is_spent:
            pilot.is_spent = True
            self._false_starts[pilot.need] += 1
            if self._false_starts[pilot.need] >= MOST_FALSE_STARTS:
                where = self._workdir.system.workdir
                self._refuse(pilot, f"its jobs fail at once. Can its nodes write in {where}?")

    def _refuse(self, pilot: Pilot, reason: str) -> None:
        for need in (need for need in self._demand if need.name == pilot.need):
            self._estimates.refuse(need, reason)

    def _note_submission(self, pilot: Pilot, need: Need, reply: Reply | None) -> None:
        dialect = self._workdir.dialect
        answer = dialect.submitted(reply) if reply else None
        if isinstance(answer, str):
            pilot.job, pilot.doubt_until = BatchJob(answer, pilot.name, True, False, ""), 0
            return
        pilot.doubt_until = steady_time() + DOUBT if answer and not answer.is_certain else 0
        if isinstance(answer, Denial) and answer.is_lasting:
            self._estimates.refuse(need, answer.reason)
        elif answer:
            self._submit_from = steady_time() + self._workdir.system.poll
            self._remark(
                f"pilot {pilot.need}", f"{dialect.title} cannot take it yet: {answer.reason}"
            )

    def _summary(self) -> list[tuple[str, bool, bool, bool]]:
        """While this changes, more is likely to."""
        pilots = self.all.values()
        return [(p.name, p.is_ready, p.is_over, bool(p.folder.last_word)) for p in pilots]
