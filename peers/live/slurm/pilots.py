"""Keeps as many pilots in a batch system's queue as the site can use.

A *pilot* is a batch job that gets nodes from Slurm, and then waits to be told which of the grid's
jobs to run. Each pilot is submitted for one *need*, which is the resources and options that a job
asks for. It can run any job that has that need.

The site saves nothing about its pilots. It learns of them by *surveys*. A survey is one connection
to the cluster, which reads the pilots' folders. So a restarted site finds its pilots again, and
sees that a pilot has started without asking the batch system. Once in each `poll` interval, a
survey also lists the site's batch jobs, and cancels those that are of no use.

Just before a pilot is submitted, a file named `sent` is put in its folder. If the answer to the
submission is lost, the site assumes from that file that the batch job exists, until the job is
listed or is clearly not coming.
"""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice, zip_longest

from peergrid.peers.live.site.backend import MARGIN
from peergrid.peers.live.system_clocks import steady_time, wall_time
from peergrid.peers.records import Ending
from peergrid.policies.model.timebase import DAY, MINUTE, NEVER, SECOND
from peergrid.policies.scheduler.need import Need
from .bookings import Estimates, Remark, idle_time
from .calls import PacedCall, RateLimit
from .dialect import BatchBooking, BatchJob, Obstacle, Refusal
from .shell import Replies, Reply, Stop, last_line, quoted
from .workdir import HUNDREDTH, PILOT, PilotFolder, Workdir, read_folders

# After a submission whose outcome is not known, its job may take this long to be listed.
LISTING_DELAY = MINUTE
# A restarted site keeps the pilots that it finds for this long, even if no job needs them, since
# the jobs' homes must first offer their jobs again.
KEPT_AFTER_RESTART = 90 * SECOND
# A pilot is given up once Slurm has said for this many polls that it can never start. One poll is
# not enough, since Slurm may give such a reason for only a moment.
POLLS_HOPELESS = 3
MOST_FALSE_STARTS = 3
SUBMISSIONS_PER_POLL = 10
# When someone else cancels pilots, the site submits none for a while. These are the pauses after
# the first and the second time. After a third time within a day, the site submits none until the
# user resumes it.
PAUSES_AFTER_CANCELLATION = (MINUTE, 10 * MINUTE)


@dataclass
class Pilot:
    """What the site knows of one pilot, from its folder and from the batch system's listings."""

    name: str  # This is its folder's name, which begins with its need's name.
    booking: BatchBooking | None = None  # It is None if an earlier process submitted the pilot.
    known_since: int = field(default_factory=steady_time)
    job: BatchJob | None = None  # This is the batch job as last listed, which may be a poll ago.
    folder: PilotFolder = field(default_factory=PilotFolder)
    # This pairs a reading of the clock on the pilot's node with the site's own steady time when it
    # saw that reading.
    reading: tuple[int, int] | None = None
    is_taken: bool = False  # This process of the site has given the pilot a job to run.
    is_spent: bool = False
    ignores_stop: bool = False  # It has not obeyed an order to stop.
    had_begun: bool = False  # The pilot had already started before the listing that gave `job`.
    is_listed: bool = False  # It has been in at least one listing.
    is_gone: bool = False  # The pilot has no batch job, and none can still appear.
    missed_since: int = NEVER  # This is when the first listing after its submission came.
    hopeless_since: int = NEVER
    beat_seen: int = -NEVER  # This is when its folder last showed a new heartbeat.

    def clock_at(self, time: int) -> int:
        """Returns the earliest time that the node's clock can show when ours shows `time`.

        This allows for a node whose clock runs slow.
        """
        assert self.reading
        since = time - self.reading[1]
        return self.reading[0] + since - since // MARGIN

    @property
    def need(self) -> str:
        return self.name.partition("-")[0]

    @property
    def is_requeued(self) -> bool:
        has_run = self.had_begun and (self.folder.taken or self.folder.exit_report)
        return bool(self.job and self.job.is_pending and has_run)

    @property
    def is_over(self) -> bool:
        if self.job:
            return self.job.is_over or self.is_requeued
        return self.is_gone

    @property
    def is_free(self) -> bool:
        """Whether it can still be given an attempt, now or once it has started."""
        folder = self.folder
        is_used = folder.taken or folder.is_staged or folder.exit_report
        return not (is_used or self.is_taken or self.is_spent or self.is_over)

    @property
    def may_hide_an_attempt(self) -> bool:
        """Whether it is running, and its folder cannot be read in full."""
        is_unread = not self.folder.is_sent or (self.folder.is_staged and not self.folder.taken)
        return is_unread and bool(self.job and not (self.job.is_pending or self.job.is_over))

    @property
    def has_unknown_attempt(self) -> bool:
        """Whether it may be running an attempt that this process does not know of."""
        has_an_attempt = bool(self.folder.taken) or self.may_hide_an_attempt
        return has_an_attempt and not (self.is_taken or self.is_over)

    @property
    def is_ready(self) -> bool:
        """Whether it has its nodes, and can be given an attempt now."""
        if not (self.is_free and self.reading and self.job):
            return False
        # A pilot that had begun and is pending again was requeued.
        return not (self.job.is_pending and self.had_begun)

    @property
    def is_pending(self) -> bool:
        return bool(self.job and self.job.is_pending and not self.folder.has_begun)


@dataclass
class Survey:
    """What one connection to the cluster was asked to do, besides reading the pilots' folders."""

    lists: bool
    new: dict[str, Need]  # These pilots are to be submitted.
    gone: list[str]  # These folders are to be removed.
    asked: int  # The survey began at this wall time.


class Pilots:
    """A site's pilots. `advance` starts a survey when one is due, and `take_up` handles its answer.

    A pilot is *spent* when the site has no more use for it. Surveys then cancel its job and remove
    its folder.
    """

    def __init__(
        self,
        workdir: Workdir,
        call: PacedCall,
        estimates: Estimates,
        remark: Remark,
        lease: int,
        stop: Stop,
    ) -> None:
        self._workdir, self._call, self._stop = workdir, call, stop
        self._listings = RateLimit(1, workdir.system.poll)
        self._submissions = RateLimit(SUBMISSIONS_PER_POLL, workdir.system.poll)
        self._survey = Survey(False, {}, [], 0)  # This is the latest survey.
        self._listing_problem: str | None = None
        # These are the times at which someone else's cancellations were seen, within the last day.
        self._cancellations: list[int] = []
        self.stopped_for = stop.reason  # This says why no more pilots are submitted.
        self._estimates, self._remark = estimates, remark
        self.all: dict[str, Pilot] = {}  # The oldest come first.
        self.is_known = False  # This is true once a survey has listed the batch jobs.
        self._demand: Mapping[Need, int] = {}
        self._found: set[str] = set()  # The first listing found these pilots.
        self._keep_found_until = self._submit_from = self.listings = 0
        self._false_starts = Counter[str]()  # This counts each need's pilots that failed in a row.
        times = idle_time(workdir.system.poll), lease, lease // MARGIN
        pause = min(2, lease / MARGIN / SECOND)
        self._script = f"pilot.sh {' '.join(str(t // HUNDREDTH) for t in times)} {pause:g}"

    @property
    def problem(self) -> str | None:
        return self._call.problem or self._listing_problem

    @property
    def longest_wait(self) -> int | None:
        """How long the oldest pending pilot has waited."""
        since = [pilot.known_since for pilot in self.all.values() if pilot.is_pending]
        return steady_time() - min(since) if since else None

    def resume(self) -> None:
        self._stop.clear()
        self.stopped_for, self._cancellations, self._submit_from = None, [], 0

    def want(self, demand: Mapping[Need, int]) -> None:
        if demand != self._demand:
            self._demand = demand
            self._call.hurry()

    def ready(self) -> dict[Need, int]:
        """Counts the ready pilots of each need.

        No pilot counts while the cluster is out of reach.
        """
        counts = Counter(pilot.need for pilot in self.all.values() if pilot.is_ready)
        needs = self._demand if counts and not self.problem else ()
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
        if self._call.take_up():
            self._listings.count(self._survey.lists)
            self._submissions.count(len(self._survey.new))

    def advance(self) -> None:
        needs_listing = bool(self.all or self.problem or not self.is_known)
        lists = needs_listing and bool(self._listings.room)
        is_due = self._call.is_due or (lists and not (self._call.is_busy or self._call.problem))
        if not is_due:
            return
        new: dict[str, Need] = {}
        if self.is_known and not self.problem:
            new = self._balance(may_cancel=lists)
        if lists or new or self._expects_a_start():
            self._begin(lists, new)

    def _expects_a_start(self) -> bool:
        """Whether a pilot may start soon. Only then are the folders read between two listings."""
        waits = any(pilot.is_free and not pilot.is_ready for pilot in self.all.values())
        return waits and not self.problem

    def _begin(self, lists: bool, new: dict[str, Need]) -> None:
        """Starts a survey that also removes spent pilots and submits the `new` ones."""
        workdir, dialect = self._workdir, self._workdir.dialect
        bookings = {name: self._estimates.booking(need) for name, need in new.items()}
        self.all |= {name: Pilot(name, booking) for name, booking in bookings.items()}
        unwanted = [p for p in self.all.values() if self.is_known and self._is_unwanted(p)]
        to_end = [*unwanted, *(pilot for pilot in self.all.values() if pilot.ignores_stop)]
        living = {pilot.job.id for pilot in to_end if pilot.job and not pilot.job.is_over}
        gone = [p.name for p in unwanted if p.is_over and not p.is_requeued]
        lines = [workdir.enter]
        if gone:
            lines.append(f"remove {quoted(*gone)}")
        if new:
            lines.append(f"printf %s {quoted(PILOT)} >pilot.sh && mkdir {quoted(*new)} || exit")
        if lists:
            lines += [f"step queue {dialect.listing(workdir.label)}", "answer=$?"]
        lines.append("step folders list_folders")
        if lists:
            lines.append("((answer)) && exit")  # Nothing more is done if the listing failed.
            if living:
                lines.append(f"step cancel {dialect.cancellation(living)}")
        for name, booking in bookings.items():
            command = dialect.submission(booking, workdir.label, name)
            lines.append(f": >{name}/sent && step {name} {command} {self._script} || exit")
        self._survey = Survey(lists, new, gone, wall_time())
        self._call.begin(partial(workdir.shell.steps, "\n".join(lines)), self._note)

    def _is_unwanted(self, pilot: Pilot) -> bool:
        return pilot.is_spent or not (pilot.is_taken or pilot.is_free)

    def _balance(self, may_cancel: bool) -> dict[str, Need]:
        """Marks surplus pilots as spent, and returns the new ones to submit."""
        free: dict[str, list[Pilot]] = {}
        for pilot in self.all.values():
            if pilot.is_free:
                free.setdefault(pilot.need, []).append(pilot)
        wanted = {need.name: count for need, count in self._demand.items()}
        kept = self._found if steady_time() < self._keep_found_until else ()
        if may_cancel:
            for name, pilots in free.items():
                pilots.sort(key=lambda pilot: not pilot.is_ready)
                for pilot in pilots[wanted.get(name, 0) :]:
                    pilot.is_spent = bool(pilot.job) and pilot.name not in kept
        if self.stopped_for or steady_time() < self._submit_from or not self._submissions.room:
            return {}
        return self._to_submit(free, may_cancel)

    def _to_submit(self, free: dict[str, list[Pilot]], may_cancel: bool) -> dict[str, Need]:
        """Returns the name and need of each pilot to submit, within the site's limits.

        The needs take turns at getting a pilot.
        """
        most = self._workdir.system.max_queued
        waiting = [[p for p in pilots if p.is_free and not p.is_ready] for pilots in free.values()]
        room = most - sum(map(len, waiting))
        if not may_cancel:
            room -= sum(pilot.is_spent and pilot.is_pending for pilot in self.all.values())
        unserved = sum(need.name not in free for need in self._demand) if may_cancel else 0
        # Make room for one pilot of each need, by giving up pilots of the need that has the most.
        # Otherwise the pilots of large jobs could fill the queue, and shut out jobs that would
        # start at once.
        while room < unserved and len(deepest := max(waiting, key=len, default=[])) > 1:
            deepest.pop().is_spent = True
            room += 1
        lacking = [
            [need] * min(most, count - len(free.get(need.name, ())))
            for need, count in sorted(self._demand.items(), key=lambda d: d[0].name in free)
        ]
        turns: Iterator[Need] = filter(None, chain.from_iterable(zip_longest(*lacking)))
        count = max(0, min(room, self._submissions.room))
        return {f"{need.name}-{secrets.token_hex(6)}": need for need in islice(turns, count)}

    def _note(self, replies: Replies) -> None:
        """Updates every pilot from a survey's replies."""
        dialect, now, before = self._workdir.dialect, steady_time(), self._summary()
        survey, new, gone = self._survey, self._survey.new, self._survey.gone
        folders = dict(read_folders(replies["folders"].text, survey.asked))
        queue = replies["queue"] if survey.lists else Reply(0, "")
        is_listing = survey.lists and not queue.code
        listed = sorted(dialect.listed(queue.text), key=lambda job: not job.is_over)
        jobs = {job.folder: job for job in listed}
        for name in [*folders, *(name for name, job in jobs.items() if not job.is_over)]:
            self.all.setdefault(name, Pilot(name))
        if is_listing and self.is_known:
            self._note_cancellations(jobs, now)
        for name, pilot in list(self.all.items()):
            if is_listing:
                self._note_job(pilot, jobs.get(name), now)
            if name in folders:
                self._note_folder(pilot, folders[name], now)
            elif not (pilot.is_taken and not pilot.is_spent) and (name in gone or not pilot.job):
                del self.all[name]
            elif not pilot.is_taken:
                pilot.is_spent = True
        for name, need in new.items():
            self._note_submission(self.all[name], need, replies.get(name))
        # A submission that fails ends the script, so the later ones were not sent.
        survey.new = {name: need for name, need in new.items() if name in replies}
        if survey.lists:
            self.listings += 1
            self._listing_problem = None if is_listing else last_line(queue.text) or "no listing"
        if is_listing and not self.is_known:
            self._found, self._keep_found_until = set(self.all), now + KEPT_AFTER_RESTART
            self.is_known = True
        if new or self._summary() != before:
            self._call.hurry()

    def _note_cancellations(self, jobs: dict[str, BatchJob], now: int) -> None:
        """Pauses or stops submissions if someone else has cancelled pilots.

        Pilots that were queued before the last cancellation are not counted as a new cancellation.
        """
        recent = [time for time in self._cancellations if time > now - DAY]
        last = max(recent, default=-NEVER)
        if not any(
            job.ending is Ending.CANCELLED
            and (pilot := self.all.get(name))
            and not (pilot.is_spent or pilot.is_taken or pilot.is_over)
            and pilot.known_since > last
            for name, job in jobs.items()
        ):
            return
        self._cancellations = [*recent, now]
        if len(recent) < len(PAUSES_AFTER_CANCELLATION):
            self._submit_from = now + PAUSES_AFTER_CANCELLATION[len(recent)]
        else:
            title = self._workdir.dialect.title
            self.stopped_for = f"someone cancelled its pilots in {title} {len(recent) + 1} times"
            self._stop.set(self.stopped_for)

    def _note_job(self, pilot: Pilot, job: BatchJob | None, now: int) -> None:
        """Updates a pilot from a listing, in which `job` is its entry, if it has one."""
        was_free, title = pilot.is_free, self._workdir.dialect.title
        pilot.missed_since = min(pilot.missed_since, now)
        is_overdue = now >= pilot.missed_since + LISTING_DELAY
        if pilot.job and not (job or pilot.is_listed) and was_free:
            if is_overdue:
                self._false_start(pilot, "its jobs are not listed under the names that they got")
            return  # Its id is kept, so that it can be cancelled.
        is_alive = now < pilot.beat_seen + LISTING_DELAY and not pilot.folder.exit_report
        if pilot.job and not (job or pilot.is_listed) and is_alive:
            # The pilot has never been listed, but its heartbeat shows that it runs. The cluster may
            # have renamed its batch job, so it is not taken to be gone.
            return
        pilot.had_begun = pilot.folder.has_begun
        pilot.is_gone |= not job and bool(pilot.job or pilot.had_begun or is_overdue)
        pilot.job, pilot.is_listed = job, pilot.is_listed or bool(job)
        is_hopeless = job and self._is_hopeless(job)
        pilot.hopeless_since = min(pilot.hopeless_since, now) if is_hopeless else NEVER
        if not (job and was_free):
            return
        need = self._need_of(pilot) if job.may_be_too_long else None
        if need and self._estimates.shorten(need, pilot.booking):
            pilot.is_spent = True
        elif job.obstacle is Obstacle.LAUNCH:
            self._false_start(pilot, f"its jobs are held: {job.reason}")
        elif now >= pilot.hopeless_since + POLLS_HOPELESS * self._workdir.system.poll:
            pilot.is_spent = True
            self._refuse(pilot, job.reason)
        elif job.is_pending:
            self._remark(f"pilot {pilot.need}", f"it waits in {title} for {job.reason}")
        elif job.is_over and not pilot.folder.has_begun:
            self._remark(f"pilot {pilot.need}", f"it is queued again, since {job.reason}")

    def _is_hopeless(self, job: BatchJob) -> bool:
        """Whether a pending batch job can never start.

        A spent allocation is not final while a pilot runs, since that pilot may give unused time
        back.
        """
        if job.obstacle is Obstacle.ALLOCATION:
            return not any(p.folder.has_begun and not p.is_over for p in self.all.values())
        return job.obstacle is Obstacle.LIMIT

    def _note_folder(self, pilot: Pilot, folder: PilotFolder, now: int) -> None:
        pilot.beat_seen = pilot.beat_seen if folder.beat == pilot.folder.beat else now
        pilot.folder = folder
        pilot.is_gone |= not (folder.is_sent or pilot.job)
        if folder.beat is not None:
            if not pilot.reading:
                self._false_starts.pop(pilot.need, None)
                self._remark(f"pilot {pilot.need}", None)
            if not pilot.reading or folder.beat > pilot.clock_at(now):
                pilot.reading = folder.beat, now
        elif pilot.job and pilot.job.has_failed and not pilot.is_spent:
            where = self._workdir.system.workdir
            self._false_start(pilot, f"its jobs fail at once. Can its nodes write in {where}?")

    def _false_start(self, pilot: Pilot, reason: str) -> None:
        """Gives up a pilot that failed.

        After several such failures in a row, the site refuses the jobs that have the pilot's need.
        """
        pilot.is_spent = True
        self._false_starts[pilot.need] += 1
        if self._false_starts[pilot.need] >= MOST_FALSE_STARTS:
            self._refuse(pilot, reason)

    def _refuse(self, pilot: Pilot, reason: str) -> None:
        if need := self._need_of(pilot):
            self._estimates.refuse(need, reason)

    def _need_of(self, pilot: Pilot) -> Need | None:
        return next((need for need in self._demand if need.name == pilot.need), None)

    def _note_submission(self, pilot: Pilot, need: Need, reply: Reply | None) -> None:
        dialect = self._workdir.dialect
        answer = dialect.submitted(reply) if reply else None
        pilot.missed_since = NEVER
        if isinstance(answer, str):
            pilot.job, pilot.is_gone = BatchJob(answer, pilot.name, True, False, ""), False
            return
        pilot.is_gone = bool(answer and answer.is_certain)  # With no answer, the next survey tells.
        if isinstance(answer, Refusal) and answer.is_lasting:
            if not self._estimates.shorten(need, pilot.booking):
                self._estimates.refuse(need, answer.reason)
        elif answer:
            self._submit_from = max(self._submit_from, steady_time() + self._workdir.system.poll)
            self._remark(
                f"pilot {pilot.need}", f"{dialect.title} cannot take it yet: {answer.reason}"
            )

    def _summary(self) -> list[tuple[str, bool, bool, bool]]:
        """Returns the pilots' states. While these keep changing, surveys come sooner."""
        pilots = self.all.values()
        return [(p.name, p.is_ready, p.is_over, bool(p.folder.exit_report)) for p in pilots]
