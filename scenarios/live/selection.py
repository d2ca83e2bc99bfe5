"""Finds the jobs that a command names, by asking their home sites.

A site does nothing else while it answers. So when counts of jobs are enough, a site is asked only
for counts. The details of jobs are fetched one page at a time.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from peergrid.peers.live.requests import MAX_SITES, Overview, Selection, home_and_serial
from peergrid.peers.records import State
from peergrid.scenarios.errors import InputError, RunError
from .connection import Connection

JOBS_PER_PAGE = 5000
OPEN = ("queued", "running")
ENDED = ("completed", "failed", "timeout", "cancelled", "rejected")
Begun = Collection[tuple[int, int]]  # Each pair is a running job's id and its attempt's number.


@dataclass(frozen=True)
class JobFilter:
    """The jobs that match some ids, some states and a name. An empty field matches every job."""

    jobs: Sequence[int] = ()
    states: Sequence[str] = ()
    name: str | None = None  # This is a pattern, such as "train-*".

    @classmethod
    def of(
        cls,
        sites: Connection,
        ids: Iterable[str],
        states: str | Iterable[str] = (),
        name: str | None = None,
    ) -> "JobFilter":
        """Makes a filter from a user's arguments. It is an error if a named job does not exist."""
        jobs, states = sites.jobs(ids), [states] if isinstance(states, str) else list(states)
        for state in states:
            if state not in OPEN + ENDED:
                raise InputError(f"--state {state}: a job is one of {', '.join(OPEN + ENDED)}")
        if jobs:
            found, _ = cls(jobs)._ask(sites, (), "ids")
            # This raises the error for the first unknown job, if there is one.
            sites.stored_jobs(sorted(set(jobs).difference(*found))[:1])
        return cls(jobs, states, name)

    def ids(self, sites: Connection, begun: Begun = ()) -> tuple[list[int], dict[int, str]]:
        """Returns the jobs that match, and the reason for each site that could not be asked."""
        if self.jobs and not self.states and self.name is None:
            return list(self.jobs), {}
        found, problems = self._ask(sites, begun, "ids")
        return [job for some in found for job in some], problems

    def overviews(
        self, sites: Connection, begun: Begun, most: int
    ) -> tuple[list[Overview], dict[int, str]]:
        return self._ask(sites, begun, "overview", most)

    def still_open(self, sites: Connection) -> list[int]:
        return [job for some in self._ask_of_open(sites, "ids") for job in some]

    def count_open(self, sites: Connection) -> int:
        return sum(sum(one.counts.values()) for one in self._ask_of_open(sites, "overview", 0))

    def _ask_of_open(self, sites: Connection, *request: Any) -> list[Any]:
        """Asks about the jobs that are queued or running.

        Raises RunError if a site cannot be read, since its jobs would otherwise seem to have ended.
        """
        answers, problems = replace(self, states=OPEN)._ask(sites, (), *request)
        if missing := problems.keys() & sites.config.present:
            site = min(missing)
            raise RunError(f"{sites.names[site]}: {problems[site]}")
        return answers

    def _ask(
        self, sites: Connection, begun: Begun, method: str, *arguments: object
    ) -> tuple[list[Any], dict[int, str]]:
        """Calls a method of each home's `Store`. Returns the answers, and the problems by site."""
        states = [state for state in State if state.label in self.states]
        homes = by_home(self.jobs)
        answers, problems = [], {}
        for site in homes or sites.config.marks:
            own = [key for key in begun if home_and_serial(key[0])[0] == site]
            selection = Selection(_spans(homes[site]) if homes else None, states, self.name, own)
            try:
                answers.append(sites.read(site, method, selection, *arguments))
            except RunError as error:
                if homes:
                    raise
                problems[site] = sites.problem_in(site, error)
        return answers, problems


def by_home(jobs: Iterable[int]) -> dict[int, list[int]]:
    homes: dict[int, list[int]] = {}
    for job in sorted(jobs):
        homes.setdefault(job % MAX_SITES, []).append(job)
    return homes


def in_pages(jobs: Sequence[int]) -> Iterator[Sequence[int]]:
    return (jobs[first : first + JOBS_PER_PAGE] for first in range(0, len(jobs), JOBS_PER_PAGE))


def _spans(jobs: list[int]) -> list[tuple[int, int]]:
    """Groups one home's sorted ids into ranges of consecutive jobs, as (first id, last id)."""
    spans = [(jobs[0], jobs[0])]
    for job in jobs[1:]:
        first = spans.pop()[0] if job == spans[-1][1] + MAX_SITES else job
        spans.append((first, job))
    return spans
