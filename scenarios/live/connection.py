"""Reaching a live grid's sites: through its gateway, or else in the journals on this machine."""

import re
import shlex
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from socket import gethostname
from typing import Any

from msgspec import MsgspecError

from peergrid.peers.engines.copies.file_holder import standing_in
from peergrid.peers.engines.journal_file import COPIES, FILE
from peergrid.peers.engines.outcome import EngineError
from peergrid.peers.live.grid.run import PATIENCE_SECONDS, Run
from peergrid.peers.live.requests import (
    Mute,
    Silent,
    SiteCondition,
    Ticket,
    TooFewCopies,
    Unacceptable,
    UnsoundJournal,
    home_and_serial,
    job_id,
    job_name,
    site_place,
)
from peergrid.peers.live.site.soundness import check, marks_of
from peergrid.peers.live.site.store import Store
from peergrid.scenarios.errors import InputError, RunError
from .state import Roster, StateFolder

GLANCE_SECONDS = 2  # after this, what a site has saved stands in for its answer
TIMEOUT_SECONDS = 60.0
MAX_RANGE = 1_000_000
COPY = "copy.sqlite"  # of a journal on another machine, made when its site stops


class Connection:
    """As the roster stands when this is made."""

    def __init__(self, state: StateFolder) -> None:
        self.state, self.roster, self.address = state, state.roster(), state.address()
        self.names = self.roster.names
        self.silent: set[int] = set()
        self.unsound: dict[int, str] = {}  # the sites whose journals are, with the way out
        self._is_mute = False

    def job(self, name: str) -> int:
        home, _, serial = name.rpartition("-")
        home = home if home in self.names else home.partition("/")[2]  # as `explain` takes it
        if home not in self.names or not (serial.isdecimal() and len(serial) < 15):
            raise InputError(f"unknown job {name!r}: an id is like {self.names[0]}-17")
        return job_id(self.names.index(home), int(serial))

    def jobs(self, names: Iterable[str]) -> list[int]:
        """An array is named by its first job and the number of its last, as in north-1..50."""
        jobs: dict[int, None] = {}
        for name in names:
            match = re.fullmatch(r"(.*-\d+)\.\.(\d{1,14})", name)
            home, first = home_and_serial(self.job(match[1] if match else name))
            last = int(match[2]) if match else first
            if not first <= last < first + MAX_RANGE:
                raise InputError(f"{name}: a range goes upwards, over at most {MAX_RANGE:,} jobs")
            jobs |= dict.fromkeys(job_id(home, serial) for serial in range(first, last + 1))
        return list(jobs)

    def tickets(self, jobs: Sequence[int]) -> list[Ticket]:
        found: dict[int, Ticket] = {}
        for home in {home_and_serial(job)[0] for job in jobs}:
            found |= {ticket.job.id: ticket for ticket in self.read(home, "tickets", jobs)}
        for job in jobs:
            if job not in found:
                raise InputError(f"unknown job {job_name(self.names, job)!r}: see peergrid status")
        return [found[job] for job in jobs]

    def tell(self, site: int, method: str, *arguments: object) -> Any:
        """Waits for a site that is restarting."""
        if not self.address:
            raise RunError(f"the grid in {self.state.shown} is down: run peergrid up")
        if site not in self.roster.present:
            raise InputError(f"{self.names[site]} has left the grid")
        with translated(self.names[site]):
            try:
                return self._ask(site, TIMEOUT_SECONDS, method, *arguments)
            except UnsoundJournal as error:
                raise EngineError(way_out(self.state, self.roster, site, error)) from None

    def conditions(self) -> dict[int, SiteCondition]:
        """Of the sites that answer."""
        present = self.roster.present if self.address else []
        answers: list[object] = [None] * len(present)
        if self.address:
            try:
                places = list(map(site_place, present))
                answers = self._ask_all(places, GLANCE_SECONDS, "condition")
            except Mute:
                pass
            except Silent:
                self.address = None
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
        """Of the sites that are clusters."""
        found = {}
        for site in self.roster.clusters:
            with suppress(RunError):
                found[site] = self.read(site, "state").remarks
        return found

    def read_all(self, *methods: str) -> tuple[dict[int, list[Any]], dict[int, str]]:
        """The answers of each site that has a journal; and for the others, why there are none."""
        answers, problems = {}, {}
        for site in self.roster.marks:
            try:
                answers[site] = [self.read(site, method) for method in methods]
            except RunError as error:
                problems[site] = str(error).removeprefix(f"{self.names[site]}: ")
        return answers, problems

    def seal(self) -> None:
        """Once the sites have stopped, however they did: each journal here becomes one file."""
        for site, (mark,) in self.read_all("mark")[0].items():
            if (path := self.state.path / site_place(site) / FILE).exists():
                if not _has_copies(path):  # or its end may be a write that never counted
                    self.roster.members[site].mark = mark
                with suppress(sqlite3.Error), closing((store := Store(path, site)).database):
                    store.checkpoint()
        with suppress(RunError):  # on a full disk, the older marks are still true
            self.state.save(self.roster)

    def _note_unsound(self, site: int, error: UnsoundJournal) -> None:
        self.unsound[site] = way_out(self.state, self.roster, site, error)

    def _read(self, site: int, method: str, *arguments: object) -> Any:
        folder = self.state.path / site_place(site)
        files = [folder / FILE, *self.state.path.glob(f"{COPIES}/{site}/*/{FILE}")]
        is_local = any(path.exists() for path in files)
        if self.address and site in self.roster.present and not (is_local and site in self.silent):
            try:
                seconds = GLANCE_SECONDS if is_local else TIMEOUT_SECONDS
                return self._ask(site, seconds, "read", method, *arguments)
            except UnsoundJournal:
                raise
            except EngineError as error:
                self.silent.add(site)
                if not is_local:
                    raise RunError(f"{self.names[site]}: {error}") from None
        if not (is_local or self.roster.members[site].host):
            raise RunError(f"{self.names[site]} has never been up: run peergrid up")
        path = files[0]
        try:
            path = _furthest([*files, folder / COPY]) or path
            self._check(site, path)
            store = Store(path, site, to_write=False)
            store.parcels.blobs.folder = folder / "files"  # a copy has none
            with closing(store.database):
                return getattr(store, method)(*arguments)
        except (sqlite3.Error, zlib.error, MsgspecError) as error:
            raise RunError(f"the journal of {self.names[site]}, {path}: {error}") from None

    def _check(self, site: int, path: Path) -> None:
        try:
            if path.name == FILE:
                check(path.parent, site, marks_of(path.parent, self.roster.marks.get(site)))
        except UnsoundJournal:
            if (host := self.roster.members[site].host) in (None, gethostname()):
                raise
            raise RunError(
                f"{self.names[site]}: its journal is on {host}: run peergrid up"
            ) from None

    def shut_down(self, sites: Sequence[int]) -> list[str]:
        """Returns the names of those that did not answer."""
        assert self.address
        # A Slurm site sees its jobs stop only at a poll, and then fetches what they left.
        tables = [self.roster.scenario["site"][s] for s in sites if s in self.roster.clusters]
        seconds = max([15, *(60 + 2 * table.get("slurm", {}).get("poll", 0) for table in tables)])
        answers = Run(self.address).call("ask", list(map(site_place, sites)), seconds, "shut_down")
        silent = [s for s, answer in zip(sites, answers, strict=True) if isinstance(answer, Silent)]
        for site in set(sites) - set(silent):
            folder = self.state.path / site_place(site)
            read = partial(self._ask, site, TIMEOUT_SECONDS, "read")
            if (member := self.roster.members[site]).host:
                with suppress(UnsoundJournal):
                    member.host, member.mark = read("state").host, read("mark")
                    if member.host != gethostname() or not (folder / FILE).exists():
                        self.state.write(folder / COPY, read("copy"))
        return [self.names[site] for site in silent]

    def _ask(self, site: int, seconds: float, method: str, *arguments: object) -> Any:
        (answer,) = self._ask_all([site_place(site)], seconds, method, *arguments)
        if isinstance(answer, EngineError):
            raise answer
        return answer

    def _ask_all(self, places: list[str], seconds: float, *request: object) -> Any:
        assert self.address
        is_glance = seconds == GLANCE_SECONDS
        if is_glance and self._is_mute:
            raise Mute("the grid's gateway does not answer: run peergrid up")
        try:
            patience = GLANCE_SECONDS if is_glance else PATIENCE_SECONDS
            return Run(self.address).call("ask", places, seconds, *request, patience=patience)
        except Mute:
            self._is_mute = True
            raise


def way_out(state: StateFolder, roster: Roster, site: int, error: UnsoundJournal) -> str:
    folder, host = Path(state.shown, site_place(site)), roster.members[site].host
    mend = f"Put the right {FILE} in {folder} and run peergrid up"
    if isinstance(error, TooFewCopies):
        mend = (
            "It goes on once more of them are in the Ray cluster. If Ray's head was lost, start "
            "Ray on the nodes that are left, and run peergrid down, and peergrid up --address there"
        )
    elif host not in (None, gethostname()):
        mend = f"It was on {host}: bring that node back, with the right {FILE} in {folder}"
    return (
        f"{error}. {mend}. To go on without the jobs that it lacks, run peergrid down, and then "
        f"peergrid up --accept-loss {shlex.quote(roster.names[site])}"
    )


def _furthest(paths: list[Path]) -> Path | None:
    """Of equals, the first. A site may have moved, and left an old journal behind."""
    found = {path: standing_in(path) for path in paths if path.exists()}
    positions = {path: one.position if one else (0, 0) for path, one in found.items()}
    return max(positions, key=positions.__getitem__, default=None)


def _has_copies(path: Path) -> bool:
    standing = standing_in(path)
    return bool(standing and any(len(voters) > 1 for voters in standing.voters))


@contextmanager
def translated(site: str | None = None) -> Iterator[None]:
    try:
        yield
    except Unacceptable as error:
        raise InputError(str(error)) from None
    except EngineError as error:
        raise RunError(f"{site}: {error}" if site else str(error)) from error
