"""`ScriptedGrid`: a few real sites, with the jobs, faults and lost messages that a test scripts.

This module checks a test's arguments in the same way as a scenario's keys. It then turns names into
peers' numbers, and seconds into microseconds. `ScriptedRun` does the running.
"""

import warnings
from collections.abc import Mapping, Sequence, Set
from typing import Any, Self

import polars as pl

from peergrid.policies.model.job import PLAIN, Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import SECOND, from_seconds
from peergrid.policies.protocols.own.code import UsageError
from peergrid.policies.protocols.own.messages import encode_message
from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.experiments.instances import instance_in
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.setup.expanded import Diagnostics, SiteNames
from peergrid.scenarios.setup.faults import build_faults
from peergrid.scenarios.setup.own_code import own_code
from peergrid.scenarios.setup.setup import build_grid
from peergrid.scenarios.setup.sites import expand_sites
from peergrid.scenarios.spec.fault import FaultSpec
from peergrid.scenarios.spec.fields import (
    Count,
    Duration,
    Number,
    Period,
    Several,
    Size,
    Table,
)
from peergrid.scenarios.spec.loading import check, plain
from peergrid.scenarios.spec.validation import validated
from .run import MessageFault, ScriptedRun, SentMessage
from .transcript import Event, Transcriber

Timespan = float | str
EventKind = str | type
_SOURCE = "ScriptedGrid"


class ScriptedGrid:
    """A few sites under one protocol, to which a test gives jobs, faults and lost messages.

        with ScriptedGrid("sender", {"a": 1, "b": 2}) as grid:
            job = grid.submit("a", runtime="10m", cpus=2)
            grid.finish()
            assert grid.events("started", job=job)[0].site == "b"

    - `protocol` is your `Protocol` or `Policy` class, or a name as for `grid.policy`.
    - `sites` maps each site's name to its number of nodes, or to a dict of its scenario keys.
    - `params` fills `grid.params`, and `set` changes other scenario keys, as `--set` does.

    Times are seconds, or text such as "10m". A job, a cancel or a fault happens at once, unless
    `at` gives a later time. A fault without a duration lasts for good.

    The history is audited by `finish()`, and at the end of a `with` block. A broken guarantee
    raises `AssertionError`, and so does a breach of your protocol's `always` or `at_end`. A mistake
    in your protocol raises `peergrid.RunError`.
    """

    def __init__(
        self,
        protocol: type | str,
        sites: Mapping[str, int | Mapping[str, object]],
        *,
        params: Mapping[str, object] | None = None,
        set: Mapping[str, object] | None = None,
    ) -> None:
        changes = changes_for(protocol, params, set)
        tables = [
            {"name": name, **(keys if isinstance(keys, Mapping) else {"nodes": keys})}
            for name, keys in sites.items()
        ]
        self._scenario = scenario = check(plain({"site": tables}, _SOURCE), _SOURCE, changes)
        if scenario.fault or any(site.workload for site in scenario.site):
            raise InputError(f"{_SOURCE}: jobs and faults come from submit() and fault()")
        if scenario.grid.protocol.pools_machines:
            raise InputError(f"{_SOURCE}: policy {scenario.grid.policy} has no peers to test")
        expanded = expand_sites(scenario, Diagnostics(), read_log)
        code = own_code(scenario)
        self._grid = build_grid(scenario, expanded, [], [], moves_data=True, code=code)
        if scenario.grid.params and ("policy", scenario.grid.policy) not in self._grid.code:
            raise InputError(f"{_SOURCE}: policy {scenario.grid.policy} has no parameters")
        own = scenario._code.get(scenario.grid.policy)
        self._transcriber = Transcriber(self._grid, own.target if own else None)
        self._names = SiteNames(expanded, _SOURCE)
        self._users: dict[tuple[int, str], int] = {}  # Each user's number, by home and name.
        self._run = ScriptedRun(scenario, self._grid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        if error is None:
            self.audit()
            if not self._run.open_jobs():
                self._run.check_end()

    @property
    def now(self) -> float:
        """The simulated time, in seconds."""
        return self._run.now / SECOND

    # Jobs and time.

    def submit(
        self, site: str, runtime: Timespan, *, at: Timespan | None = None, **job: Any
    ) -> int:
        """Submit a job at a site, and return the job's id.

        The job may also have `cpus`, `estimate`, `gpus`, `memory`, `input`, `output`, `user`,
        `account`, `queue` and `priority`. By default it takes one CPU, and its estimate is its run
        time.
        """
        run, home = self._run, self._peer(site, is_site=True)
        keys = validated(ScriptedJob, {"runtime": runtime, **job}, "submit")
        user = self._users.setdefault((home, keys.user), len(self._users) + 1) if keys.user else 0
        speed = self._grid.sites[home].machine.speed
        new = keys.job(len(run.jobs), home, self._time(at), speed, user)
        run.add_job(new, from_seconds(keys.runtime))
        self._run_due_events(at)
        return new.id

    def cancel(self, job: int, *, at: Timespan | None = None) -> None:
        """Cancel the job with this id, as its user would."""
        if job not in range(len(self._run.jobs)):
            raise InputError(f"cancel: {job!r} is not an id that submit() has returned")
        self._run.cancel(self._run.jobs[job], self._time(at))
        self._run_due_events(at)

    def advance(self, seconds: Timespan) -> None:
        """Let this much time pass. The events of its last instant happen too."""
        self._run.run_until(self._run.now + microseconds(seconds, "advance"))

    def finish(self) -> None:
        """Run until every job has an outcome, and audit the history.

        It raises `AssertionError` if a job gets no outcome. Messages may still be under way
        afterwards, and `advance` delivers them. If the protocol has an `at_end`, time goes on until
        the grid has settled, and that check is called.
        """
        self._run.run_to_the_end()
        if jobs := self._run.open_jobs():
            names = some(f"{self._grid.names[job.home]}/{job.id}" for job in jobs)
            raise AssertionError(f"no outcome by the stall limit, at {self.now:g} s: {names}")
        self.audit()
        self._run.check_end()

    def audit(self) -> None:
        """Raise `AssertionError` if a guarantee has been broken so far. Jobs may still be open."""
        for notice in self._run.missed_roles():
            warnings.warn(notice, stacklevel=2)
        if violations := self._run.violations():
            raise AssertionError("\n  ".join(["the audit failed:", *map(str, violations)]))

    # Faults.

    def fault(self, kind: str, *, at: Timespan | None = None, **keys: Any) -> None:
        """Add a fault of this kind, with the other keys of a scenario's `[[fault]]` table.

        Random faults (`mtbf`), joins, faults with `node = true`, and faults of disks and clocks
        cannot be scripted.
        """
        table = {"kind": kind, "at": self._time(at) / SECOND, **keys}
        spec = validated(FaultSpec, table, kind)
        if spec.mtbf or kind == "join":
            raise InputError(f"{kind}: a script's faults begin at a time: no mtbf, and no join")
        if spec.node or kind in ("disk", "clock"):
            raise InputError(f"{kind}: faults of nodes, disks and clocks need a scenario, or chaos")
        if targets := [self._grid.names[self._peer(name)] for name in spec.targets]:
            spec = spec.model_copy(update={"site": None, "sites": targets})
        if spec.role and ("policy", self._scenario.grid.policy) not in self._grid.code:
            raise InputError(f"{kind}: policy {self._scenario.grid.policy} gives no site a role")
        scenario = self._scenario.model_copy(update={"fault": [spec]})
        for fault in build_faults(scenario, self._grid, self._names, pl.DataFrame(), []):
            self._run.add_fault(fault)
        self._run_due_events(at)

    def kill(self, site: str, duration: Timespan | None = None, **keys: Any) -> None:
        """Kill a site or a service, and restart it after `duration`. `keys` are as for `fault`."""
        self.fault("kill", site=site, duration=duration, **keys)

    def pause(self, site: str, duration: Timespan | None = None, **keys: Any) -> None:
        """Freeze a site or a service for `duration`. `keys` are as for `fault`."""
        self.fault("pause", site=site, duration=duration, **keys)

    def partition(
        self, sites: str | Sequence[str], duration: Timespan | None = None, **keys: Any
    ) -> None:
        """Cut these peers off from the rest for `duration`. `keys` are as for `fault`."""
        cut_off = [sites] if isinstance(sites, str) else list(sites)
        self.fault("partition", sites=cut_off, duration=duration, **keys)

    def lose_nodes(
        self, site: str, nodes: int, duration: Timespan | None = None, **keys: Any
    ) -> None:
        """Take down this many of a site's nodes for `duration`. `keys` are as for `fault`."""
        self.fault("nodes", site=site, nodes=nodes, duration=duration, **keys)

    # Messages.

    def lose(self, kind: EventKind, *, times: float = 1, **where: object) -> None:
        """Lose the next message of this kind, or the next `times` of them.

        `kind` is the message's class or its name. `where` narrows the match by the sender's `site`,
        by `to`, or by any field. If several calls of `lose`, `delay` and `duplicate` match, they
        apply to successive messages in turn.
        """
        self._add_message_fault(kind, where, (), times)

    def delay(self, kind: EventKind, by: Timespan, *, times: float = 1, **where: object) -> None:
        """Delay the next matching message by the duration `by`. It matches as `lose` does."""
        self._add_message_fault(kind, where, (microseconds(by, "delay"),), times)

    def duplicate(
        self, kind: EventKind, by: Timespan = 0, *, times: float = 1, **where: object
    ) -> None:
        """Deliver the next matching message again after the time `by`. It matches as in `lose`."""
        self._add_message_fault(kind, where, (0, microseconds(by, "duplicate")), times)

    def inject(self, sender: str, to: str, message: object) -> None:
        """Send one of your protocol's own messages to a peer, as if `sender` had sent it."""
        self._run_due_events(None)
        self._kind(type(message), self._transcriber.messages)
        try:
            letter = encode_message(message)
        except UsageError as error:
            raise InputError(f"inject: {error}") from None
        run, peer = self._run, self._peer(sender)
        run.transport.send(run.now, peer, run.runtimes[peer].number, (self._peer(to),), letter)

    # What happened.

    def __getitem__(self, name: str) -> Any:
        """Return the instance of the protocol or service that the named peer has now.

        A restart makes a new instance.
        """
        self._run_due_events(None)
        return instance_in(self._run.runtimes[self._peer(name)].peer, name)

    def events(self, *kinds: EventKind, **where: object) -> list[Event]:
        """Return the records that peers have saved and the messages that they have sent, in order.

        `kinds` keeps only the events of those kinds, such as "started" or one of your message
        classes. `where` keeps those with the given `site`, `to`, `time` or field.
        """
        self._run_due_events(None)
        run, transcriber = self._run, self._transcriber
        wanted = {self._kind(kind, transcriber.kinds) for kind in kinds}
        # Messages and records are merged in the order in which they happened. Each message knows
        # how many records had been saved when it was sent, and is listed after that many.
        placed = [((s.records_before, 0), transcriber.message(s)) for s in run.transport.sent]
        placed += [((number, 1), transcriber.record(row)) for number, row in enumerate(run.rows)]
        events = (event for _, event in sorted(placed, key=lambda pair: pair[0]))
        return [e for e in events if (not wanted or e.kind in wanted) and e.has(where)]

    def transcript(self, *kinds: EventKind, **where: object) -> list[str]:
        """Return the same events as `events`, each as a line of text. `print(grid)` shows all."""
        return [str(event) for event in self.events(*kinds, **where)]

    def __str__(self) -> str:
        return "\n".join(self.transcript())

    def _add_message_fault(
        self, kind: EventKind, where: Mapping[str, object], delays: Sequence[int], times: float
    ) -> None:
        name = self._kind(kind, self._transcriber.messages)

        def applies(sent: SentMessage) -> bool:
            event = self._transcriber.message(sent)
            return event.kind == name and event.has(where)

        self._run.transport.message_faults.append(MessageFault(applies, delays, times))

    def _kind(self, kind: EventKind, known: Set[str]) -> str:
        """Return the kind's name, or raise `InputError` if the name is not among the `known`.

        Without this check, a misspelt kind would match nothing, and a test could pass by mistake.
        """
        if (name := kind.__name__ if isinstance(kind, type) else kind) not in known:
            what = "message" if known is self._transcriber.messages else "event"
            raise InputError(unknown(f"kind of {what}", name, sorted(known)))
        return name

    def _peer(self, name: str, is_site: bool = False) -> int:
        known = self._transcriber.names[: len(self._grid.sites) if is_site else None]
        if name not in known:
            raise InputError(unknown("site", name, known))
        return known.index(name)

    def _time(self, at: Timespan | None) -> int:
        time = self._run.now if at is None else microseconds(at, "at")
        if time < self._run.now:
            raise InputError(f"at: {at} has passed, as it is now {self.now:g}")
        return time

    def _run_due_events(self, at: Timespan | None) -> None:
        """Run the events that are due now, unless the call was for a later time."""
        if at is None:
            self._run.run_until(self._run.now)


def changes_for(
    protocol: type | str | None,
    params: Mapping[str, object] | None,
    changes: Mapping[str, object] | None,
) -> dict[str, object]:
    """Return the changes that give a scenario this protocol, these parameters and other keys."""
    keys = {**(changes or {}), **{f"grid.params.{k}": v for k, v in (params or {}).items()}}
    return plain(keys if protocol is None else keys | {"grid.policy": protocol}, "")


class ScriptedJob(Table):
    """The keys that `ScriptedGrid.submit` takes."""

    runtime: Period
    estimate: Period | None = None
    cpus: Several = 1
    gpus: Count = 0
    memory: Size = 0
    input: Size = 0
    output: Size = 0
    user: str = ""
    account: str = ""
    queue: str = ""
    priority: Number = 0

    def job(self, id_: int, home: int, submit: int, speed: float, user: int) -> Job:
        request = Request(self.cpus, round(self.memory), gpus=self.gpus)
        terms = Terms(self.user, self.queue, self.priority, account=self.account)
        estimate = from_seconds(self.estimate or self.runtime)
        rest = round(self.input), round(self.output), user, None if terms == PLAIN else terms
        return Job(id_, home, submit, request, estimate, speed, *rest)


class _ScriptedTime(Table):
    """A table of one key, so that a test's time is checked as a scenario's would be."""

    seconds: Duration


def microseconds(seconds: float | str, where: str) -> int:
    return from_seconds(validated(_ScriptedTime, {"seconds": seconds}, where).seconds)
