"""Reaching a live grid's sites: through its gateway, or else in the journals on this machine."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from peergrid.peers.engines.journal_file import FILE
from peergrid.peers.engines.live.client import Silent
from peergrid.peers.engines.live.layout import home_and_serial, job_id, job_name, site_place
from peergrid.peers.engines.live.requests import SiteCondition, Unacceptable
from peergrid.peers.engines.live.store import Store, Ticket
from peergrid.peers.engines.outcome import EngineError
from peergrid.scenarios.errors import InputError, RunError
from .state import StateFolder

GLANCE_SECONDS = 2.0  # after this, what a site has saved stands in for its answer
TIMEOUT_SECONDS = 60.0
COPY = "copy.sqlite"  # of a journal on another machine, made when its site stops


class Connection:
    """As the roster stands when this is made."""

    def __init__(self, state: StateFolder) -> None:
        self.state, self.roster, self.address = state, state.roster(), state.address()
        self.names = self.roster.names
        self.silent: set[int] = set()

    def job(self, name: str) -> int:
        home, _, serial = name.rpartition("-")
        home = home if home in self.names else home.partition("/")[2]  # as `explain` takes it
        if home not in self.names or not (serial.isdecimal() and len(serial) < 15):
            raise InputError(f"unknown job {name!r}: an id is like {self.names[0]}-17")
        return job_id(self.names.index(home), int(serial))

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
            return self._ask(site, TIMEOUT_SECONDS, method, *arguments)

    def conditions(self) -> dict[int, SiteCondition]:
        """Of the sites that answer."""
        present = self.roster.present if self.address else []
        answers: list[object] = [None] * len(present)
        if self.address:
            try:
                places = list(map(site_place, present))
                answers = self.address.call("ask", places, GLANCE_SECONDS, "condition")
            except Silent:
                self.address = None
        found = {
            s: a for s, a in zip(present, answers, strict=True) if isinstance(a, SiteCondition)
        }
        self.silent = set(present) - found.keys()
        return found

    def read(self, site: int, method: str, *arguments: object) -> Any:
        """Calls a method of the site's `Store`."""
        folder = self.state.path / site_place(site)
        is_local = (folder / FILE).exists()
        if self.address and site in self.roster.present and not (is_local and site in self.silent):
            try:
                seconds = GLANCE_SECONDS if is_local else TIMEOUT_SECONDS
                return self._ask(site, seconds, "read", method, *arguments)
            except EngineError as error:
                self.silent.add(site)
                if not is_local:
                    raise RunError(f"{self.names[site]}: {error}") from None
        if not (is_local or self.roster.members[site].host):
            raise RunError(f"{self.names[site]} has never been up: run peergrid up")
        path = folder / (FILE if is_local else COPY)
        try:
            with translated(self.names[site]):
                store = Store(path, site, to_write=False)
            with closing(store.database):
                return getattr(store, method)(*arguments)
        except sqlite3.Error as error:
            raise RunError(f"the journal of {self.names[site]}, {path}: {error}") from None

    def shut_down(self, sites: Sequence[int]) -> list[str]:
        """Returns the names of those that did not answer."""
        assert self.address
        answers = self.address.call("ask", list(map(site_place, sites)), 10, "shut_down")
        silent = [s for s, answer in zip(sites, answers, strict=True) if isinstance(answer, Silent)]
        for site in set(sites) - set(silent):
            folder = self.state.path / site_place(site)
            if self.roster.members[site].host and not (folder / FILE).exists():
                self.state.write(folder / COPY, self.tell(site, "read", "copy"))
        return [self.names[site] for site in silent]

    def _ask(self, site: int, seconds: float, method: str, *arguments: object) -> Any:
        assert self.address
        (answer,) = self.address.call("ask", [site_place(site)], seconds, method, *arguments)
        if isinstance(answer, EngineError):
            raise answer
        return answer


@contextmanager
def translated(site: str | None = None) -> Iterator[None]:
    try:
        yield
    except Unacceptable as error:
        raise InputError(str(error)) from None
    except EngineError as error:
        raise RunError(f"{site}: {error}" if site else str(error)) from error
