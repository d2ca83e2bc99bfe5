"""Reaches a live grid's sites, or reads their journals on this machine if they do not answer.

Calls go through the *gateway*, the process that passes users' commands to the sites. A change needs
a running site. A question can be answered from a journal, so `status` and `logs` work while a site
or the whole grid is down.

A journal's *mark* says how far the journal had got at some moment. A journal is *unsound* if it is
damaged, missing, older than its saved mark, or cannot be trusted for another reason.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from socket import gethostname
from typing import Any

from peergrid.peers.live.client import SHORT_TIMEOUT_SECONDS, Client, Journal
from peergrid.peers.live.requests import (
    Address,
    GatewayStuck,
    InvalidSubmission,
    NoAnswer,
    SiteCondition,
    StoredJob,
    TooFewCopies,
    UnsoundJournal,
    home_and_serial,
    job_id,
    job_name,
)
from peergrid.peers.outcome import EngineError
from peergrid.scenarios.errors import InputError, RunError
from .state import GridConfig, StateFolder

TIMEOUT_SECONDS = 60.0
MAX_RANGE = 1_000_000


class Connection:
    """One command's access to the sites. The grid's config is read only once, at the start.

    `silent` holds the sites that did not answer, so that the command waits for each site only once.
    """

    def __init__(self, state: StateFolder) -> None:
        self.state, self.config, self.client = state, state.config(), state.client()
        self.names = self.config.names
        self.silent: set[int] = set()
        # This maps each site whose journal is unsound to advice on how to recover it.
        self.unsound: dict[int, str] = {}

    @property
    def address(self) -> Address | None:
        """The address of the running grid, or None while the grid is down."""
        return self.client.address if self.client else None

    def running_client(self) -> Client:
        """Returns the client, or raises RunError if the grid is down."""
        if not self.client:
            raise RunError(f"the grid in {self.state.shown} is down: run peergrid up")
        return self.client

    def problem_in(self, site: int, error: RunError) -> str:
        """Returns the text of an error from `read`, without the site's name before it."""
        return str(error).removeprefix(f"{self.names[site]}: ")

    def job(self, name: str) -> int:
        """Returns the id for a job's name, such as north-17."""
        home, _, serial = name.rpartition("-")
        # `explain` writes a site and a slash before the name, so that form is accepted too.
        home = home if home in self.names else home.partition("/")[2]
        if home not in self.names or not (serial.isdecimal() and len(serial) < 15):
            raise InputError(f"unknown job {name!r}: an id is like {self.names[0]}-17")
        return job_id(self.names.index(home), int(serial))

    def jobs(self, names: Iterable[str]) -> list[int]:
        """Returns the ids for names and ranges. A range is written as in north-1..50."""
        jobs: dict[int, None] = {}
        for name in names:
            match = re.fullmatch(r"(.*-\d+)\.\.(\d{1,14})", name)
            home, first = home_and_serial(self.job(match[1] if match else name))
            last = int(match[2]) if match else first
            if not first <= last < first + MAX_RANGE:
                raise InputError(f"{name}: a range goes upwards, over at most {MAX_RANGE:,} jobs")
            jobs |= dict.fromkeys(job_id(home, serial) for serial in range(first, last + 1))
        return list(jobs)

    def stored_jobs(self, jobs: Sequence[int]) -> list[StoredJob]:
        """Returns these jobs as their homes store them. It is an error if one is unknown."""
        found: dict[int, StoredJob] = {}
        for home in {home_and_serial(job)[0] for job in jobs}:
            found |= {stored.job.id: stored for stored in self.read(home, "stored_jobs", jobs)}
        for job in jobs:
            if job not in found:
                raise InputError(f"unknown job {job_name(self.names, job)!r}: see peergrid status")
        return [found[job] for job in jobs]

    def tell(self, site: int, method: str, *arguments: object) -> Any:
        """Calls a method of the site's `LiveActor`, and waits for a site that is restarting."""
        client = self.running_client()
        if site not in self.config.present:
            raise InputError(f"{self.names[site]} has left the grid")
        with user_errors(self.names[site]):
            try:
                return client.ask(site, TIMEOUT_SECONDS, method, *arguments)
            except UnsoundJournal as error:
                raise EngineError(recovery_advice(self.state, self.config, site, error)) from None

    def conditions(self) -> dict[int, SiteCondition]:
        """Returns the condition of each site that answers promptly."""
        present = self.config.present if self.client else []
        answers: list[object] = [None] * len(present)
        if self.client:
            try:
                answers = self.client.ask_all(present, SHORT_TIMEOUT_SECONDS, "condition")
            except GatewayStuck:
                pass
            except NoAnswer:
                self.client = None
        for site, answer in zip(present, answers, strict=True):
            if isinstance(answer, UnsoundJournal):
                self._note_unsound(site, answer)
        found = {
            s: a for s, a in zip(present, answers, strict=True) if isinstance(a, SiteCondition)
        }
        self.silent = set(present) - found.keys()
        return found

    def read(self, site: int, method: str, *arguments: object) -> Any:
        """Calls a method of the site's `Store`."""
        try:
            return self._read(site, method, *arguments)
        except UnsoundJournal as error:
            self._note_unsound(site, error)
            raise RunError(f"{self.names[site]}: {self.unsound[site]}") from None
        except EngineError as error:
            raise RunError(f"{self.names[site]}: {error}") from None

    @cached_property
    def remarks(self) -> dict[int, dict[str, str]]:
        """The remarks of each site that has a batch system.

        A *remark* is a note for users that explains a job's state, such as why Slurm refused it.
        """
        found = {}
        for site in self.config.clusters:
            with suppress(RunError):
                found[site] = self.read(site, "state").remarks
        return found

    def read_all(self, *methods: str) -> tuple[dict[int, list[Any]], dict[int, str]]:
        """Calls these methods of each site's `Store`.

        Returns the answers by site, and the reason for each site that could not be read.
        """
        answers, problems = {}, {}
        for site in self.config.marks:
            try:
                answers[site] = [self.read(site, method) for method in methods]
            except RunError as error:
                problems[site] = self.problem_in(site, error)
        return answers, problems

    def seal(self) -> None:
        """Folds each local journal's write-ahead log into its main file, and saves the marks.

        The sites must have stopped.
        """
        for site, (mark,) in self.read_all("mark")[0].items():
            journal = Journal(self.state.path, site)
            if journal.path.exists():
                # A journal that has copies on other nodes may end in a write that the copies never
                # confirmed. So the mark of such a journal is not updated.
                if not journal.has_copies():
                    self.config.members[site].mark = mark
                journal.seal()
        with suppress(RunError):  # If the disk is full, the older marks are still true.
            self.state.save(self.config)

    def _note_unsound(self, site: int, error: UnsoundJournal) -> None:
        self.unsound[site] = recovery_advice(self.state, self.config, site, error)

    def _read(self, site: int, method: str, *arguments: object) -> Any:
        """Calls a `Store` method at the running site, or else on its journal on this machine."""
        journal = Journal(self.state.path, site)
        is_local = journal.is_here
        if self.client and site in self.config.present and not (is_local and site in self.silent):
            try:
                seconds = SHORT_TIMEOUT_SECONDS if is_local else TIMEOUT_SECONDS
                return self.client.ask(site, seconds, "read", method, *arguments)
            except UnsoundJournal:
                raise
            except EngineError as error:
                self.silent.add(site)
                if not is_local:
                    raise RunError(f"{self.names[site]}: {error}") from None
        if not (is_local or self.config.members[site].host):
            raise RunError(f"{self.names[site]} has never been up: run peergrid up")
        try:
            return journal.read(self.config.marks.get(site), method, *arguments)
        except UnsoundJournal:
            if (host := self.config.members[site].host) in (None, gethostname()):
                raise
            raise RunError(
                f"{self.names[site]}: its journal is on {host}: run peergrid up"
            ) from None

    def shut_down(self, sites: Sequence[int]) -> list[str]:
        """Stops these sites, and returns the names of the sites that did not answer.

        It saves a copy of each journal that is on another machine.
        """
        assert self.client
        # A Slurm site gets more time to stop. It learns that its jobs have stopped only when it
        # next polls Slurm, and it must then fetch their logs and outputs.
        tables = [self.config.scenario["site"][s] for s in sites if s in self.config.clusters]
        seconds = max([15, *(60 + 2 * table.get("slurm", {}).get("poll", 0) for table in tables)])
        answers = self.client.ask_all(sites, seconds, "shut_down")
        silent = [
            s for s, answer in zip(sites, answers, strict=True) if isinstance(answer, NoAnswer)
        ]
        for site in set(sites) - set(silent):
            journal = Journal(self.state.path, site)
            read = partial(self.client.ask, site, TIMEOUT_SECONDS, "read")
            member = self.config.members[site]
            if member.host:
                with suppress(UnsoundJournal):
                    member.host, member.mark = read("state").host, read("mark")
                    if member.host != gethostname() or not journal.path.exists():
                        self.state.write(journal.last_copy, read("copy"))
        return [self.names[site] for site in silent]


def recovery_advice(
    state: StateFolder, config: GridConfig, site: int, error: UnsoundJournal
) -> str:
    """Says what is wrong with a site's journal, and what its owner can do about it."""
    path, host = Journal(Path(state.shown), site).path, config.members[site].host
    mend = f"Put the right {path.name} in {path.parent} and run peergrid up"
    if isinstance(error, TooFewCopies):
        mend = (
            "It goes on once more of them are in the Ray cluster. If Ray's head was lost, start "
            "Ray on the nodes that are left, and run peergrid down, and peergrid up --address there"
        )
    elif host not in (None, gethostname()):
        mend = (
            f"It was on {host}: bring that node back, with the right {path.name} in {path.parent}"
        )
    return (
        f"{error}. {mend}. To go on without the jobs that it lacks, run peergrid down, and then "
        f"peergrid up --accept-loss {shlex.quote(config.names[site])}"
    )


@contextmanager
def user_errors(site: str | None = None) -> Iterator[None]:
    """Turns errors from the grid's processes into the InputError and RunError that users see."""
    try:
        yield
    except InvalidSubmission as error:
        raise InputError(str(error)) from None
    except EngineError as error:
        raise RunError(f"{site}: {error}" if site else str(error)) from error
