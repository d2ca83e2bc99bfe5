"""A live grid on a pretend clock: real hosts and journals, with no Ray and no processes.

A command is `[seconds]`, or `[seconds, exit code]`.
"""

from dataclasses import replace
from functools import partial
from heapq import heappop, heappush
from itertools import count

import pytest
from msgspec import structs

from peergrid.peers.journal.copies import NoQuorum
from peergrid.peers.journal.journal_file import FILE, FileCopyStore
from peergrid.peers.live.files.blobs import BlobWriter
from peergrid.peers.live.host import Host
from peergrid.peers.live.requests import (
    ExitStatus,
    Invocation,
    JobChange,
    Output,
    Submission,
    pieces_of,
)
from peergrid.peers.live.site import presence, submission
from peergrid.peers.live.site.clock import LiveClock
from peergrid.peers.live.site.payload_table import INVOCATION
from peergrid.peers.live.site.peer import LivePeer
from peergrid.peers.live.site.recovery import take_over
from peergrid.peers.live.site.store import Store, invocation_for
from peergrid.peers.network import Transfer, Transferred
from peergrid.peers.records import Ending
from peergrid.policies.model.job import Job, Terms
from peergrid.policies.model.resources import Request
from peergrid.policies.model.timebase import NEVER, SECOND
from peergrid.policies.scheduler.delegated import BatchStatus
from peergrid.scenarios.live.history import LiveHistory
from peergrid.scenarios.live.layout import config_for, layout_of
from peergrid.scenarios.live.state import StateFolder
from tests.peers.live.archives import archive_of

LATENCY = SECOND // 100


class PretendExecutor:
    def __init__(self, grid):
        self.grid, self.runs, self.homes = grid, {}, {}

    def start(self, start, invocation, layout, site):
        seconds, code = (0, 1) if invocation.problem else map(int, [*invocation.command, 0][:2])
        now = self.grid.now
        ends = (now + seconds * SECOND, Ending.ERRED if code else Ending.COMPLETED)
        if start.job.has_time_limit:
            ends = min(ends, (now + start.limit, Ending.TIMEOUT))
        self.runs[start.job.id, start.attempt] = [now, ends, start.deadline, code]
        self.homes[start.job.id, start.attempt] = start.job.home
        self.grid.starts.append(start.job.id)
        self.grid.invocations[start.job.id] = invocation

    def steer(self, key, deadline=None, rate=None, ending=None, most_grace=None):
        if key not in self.runs:  # it was started on another node, so the watchdog ignores this too
            return
        if deadline and self.end(key)[0] > self.grid.now:
            self.runs[key][2] = deadline
        if ending:
            self.runs[key][1] = min(self.runs[key][1], (self.grid.now, ending))

    def adopt(self, key):
        return False

    def clear(self, key):
        pass

    def end(self, key):
        return min(self.runs[key][1], (self.runs[key][2], Ending.EXPIRED))

    def sleep(self, time):
        """As under the watchdog: jobs stand still, and last for as long as home promises."""
        for key, run in self.runs.items():
            run[1] = run[1][0] + time, run[1][1]
            file = self.grid.processes[self.homes[key]].path.with_name(presence.FILE)
            run[2] = max(run[2], presence.no_replacement_before(file, self.grid.now))

    def last_status(self, key):
        if key in self.runs:
            (time, ending), (started, _, _, code) = self.end(key), self.runs.pop(key)
            return ExitStatus(ending, started, time, code)
        return None

    def endings(self, wait):
        return [
            (k, self.last_status(k)) for k in list(self.runs) if self.end(k)[0] <= self.grid.now
        ]

    def output(self, key, invocation, exit_status):
        return Output(outputs=archive_of({"out": str(key[0]).encode()}))


class PretendCluster(PretendExecutor):
    """It has `room` for so many of the site's jobs at once, and estimates `wait` for any."""

    def __init__(self, grid):
        super().__init__(grid)
        self.room, self.wait, self.answers_at = 4, 0, 0
        self.demand, self.asked, self.steered = {}, set(), []

    def adopt(self, key):
        return True

    def end(self, key):
        """A deadline bounds only the start."""
        return self.runs[key][1]

    def sleep(self, time):
        """The cluster stays awake."""

    def steer(self, key, **change):
        self.steered.append(change)
        super().steer(key, **change)

    def ask(self, need):
        self.asked.add(need)
        return self.grid.now >= self.answers_at

    def want(self, demand):
        self.demand = demand

    def may_have_unknown_attempts(self):
        return False

    def batch_status(self):
        ready, room = {}, self.room - len(self.runs)
        for need, wanted in self.demand.items():
            if started := min(wanted, room):
                ready[need], room = started, room - started
        estimated = self.asked if self.grid.now >= self.answers_at else ()
        return BatchStatus(ready, dict.fromkeys(estimated, self.wait))


class PretendKeepers:
    def __init__(self, grid, site, here):
        self.grid, self.site, self.here = grid, site, here

    def nodes(self):
        up = [node for node in range(self.grid.nodes) if node not in self.grid.away]
        return up if self.here in up else [self.here]

    def ask(self, nodes, method, *arguments):
        holders = {node: self.grid.copy(self.site, node) for node in nodes if node in self.nodes()}
        return {node: getattr(holder, method)(*arguments) for node, holder in holders.items()}

    def ties(self):
        return 0, None

    def break_tie(self, count, tie):
        return self.here not in self.grid.away


class Process:
    def __init__(self, grid, peer):
        self.grid, self.id, self.wall_offset = grid, peer, 0
        sites = grid.layout.grid.sites
        self.is_cluster = peer < len(sites) and bool(sites[peer].batch_system)
        self.here, self.executor = 0, (PretendCluster if self.is_cluster else PretendExecutor)(grid)
        self.stepped = 0
        self.boot()

    def boot(self, node=None, is_first_start=False):
        """As after a kill: only what was synced is left."""
        grid = self.grid
        if node not in (None, self.here):
            self.here = node
            self.executor = self.executor if self.is_cluster else PretendExecutor(grid)
        for key in () if self.is_cluster else self.executor.runs:
            self.executor.steer(key, ending=Ending.LOST)
        self.path = grid.disk(self.here) / grid.layout.place_of(self.id) / FILE
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.id < len(grid.layout.grid.sites):
            keepers = PretendKeepers(grid, self.id, self.here)
            self.store = take_over(self.path.parent, self.id, grid.layout, keepers, is_first_start)
        else:
            self.store = Store(self.path, self.id)
        self.store.database.execute("PRAGMA synchronous = OFF")
        steady, wall = lambda: grid.now, lambda: grid.now + self.wall_offset
        clock = LiveClock(self.store.state(), 0, steady, wall)
        self.peer = LivePeer(grid.layout, self.id, self.store, clock, self.executor)
        self.peer.transfer, self.paused_until = self.transfer, 0
        every = grid.layout.check_interval if grid.layout.can_move else None
        self.host = Host(self.peer, self.store, self.send, every, steady)
        self.peer.boot(grid.layout, has_died=True)

    def step(self):
        try:
            self.stepped = self.grid.now
            self.host.step()
            if self.is_cluster:
                self.peer.site.validate()
        except NoQuorum:
            self.paused_until = self.grid.now + SECOND

    def next_time(self):
        due = self.host.due
        ends = (self.executor.end(key)[0] for key in self.executor.runs)
        return max(self.paused_until, min([due, *ends, *[self.stepped + SECOND] * self.is_cluster]))

    def send(self, receiver, batch):
        if self.grid.can_talk(self.id, receiver):
            self.grid.later(LATENCY, lambda: self.grid.processes[receiver].peer.receive(batch))

    def transfer(self, request):
        peer = self.peer

        def carry():
            if peer is not self.peer:
                return
            if not self.grid.can_talk(self.id, request.home):
                self.grid.later(SECOND, carry)
                return
            home = self.grid.processes[request.home].store
            if request.outward and (
                result := self.store.payloads.result(request.job, request.attempt)
            ):
                home.change(home.payloads.adding(request.job, request.attempt, *result))
                home.confirm()
            elif not request.outward and (
                found := invocation_for(home, request.job, peer.layout.grid.names)
            ):
                for blob in (blob for blob in found.inputs if blob.name):
                    content = b"".join(pieces_of(blob, home.piece))
                    peer.store.payloads.blobs.write(blob.name, 0, content)
                found.inputs = [structs.replace(blob, copied=0) for blob in found.inputs]
                peer.store.payloads.add_later(request.job, INVOCATION, found)
            peer.post(Transferred(request.job, request.attempt, request.outward))

        if isinstance(request, Transfer):
            self.grid.later(LATENCY, carry)


class PretendGrid:
    def __init__(self, scenario, folder, nodes):
        self.nodes, self.away, self._copies = nodes, set(), {}
        self.now, self.cut_off, self.starts = 0, set(), []
        self.invocations = {}
        self._coming, self._number = [], count()
        self.state = StateFolder(folder)
        self.processes = {}
        self.up(scenario, None)

    def up(self, scenario, earlier):
        config = config_for(scenario, earlier, [])
        config.epoch = 0
        self.layout = replace(layout_of(config, None, []), is_on_a_cluster=self.nodes > 1)
        self.processes = {peer: Process(self, peer) for peer in self.layout.peers}
        for member in config.members:
            member.host = "here"
        self.state.save(config)

    def join(self, scenario):
        """The sites that are up keep their processes and their running jobs."""
        config = config_for(scenario, self.state.config(), [])
        self.layout = layout_of(config, None, [])
        for process in self.processes.values():
            process.peer.boot(self.layout)
        self.processes |= {p: Process(self, p) for p in self.layout.peers - self.processes.keys()}

    def disk(self, node):
        return self.state.path.with_name(f"node-{node}") if node else self.state.path

    def copy(self, site, node):
        if (site, node) not in self._copies:
            path = self.disk(node) / f"copies/{site}/0" / FILE
            self._copies[site, node] = FileCopyStore(path, is_durable=False)
        return self._copies[site, node]

    def lose(self, node):
        self.away.add(node)
        for site in self.processes:
            self.copy(site, node).discard()

    def can_talk(self, a, b):
        return (a in self.cut_off) == (b in self.cut_off)

    def later(self, delay, action):
        heappush(self._coming, (self.now + delay, next(self._number), action))

    def run(self, seconds):
        until = self.now + round(seconds * SECOND)
        while True:
            due = {process: process.next_time() for process in self.processes.values()}
            time = min(*due.values(), self._coming[0][0] if self._coming else NEVER)
            self.now = max(self.now + 1, min(time, until))
            if time > until:
                return
            for process in (process for process in due if due[process] <= self.now):
                process.step()
            while self._coming and self._coming[0][0] <= self.now:
                heappop(self._coming)[2]()

    def sleep(self, seconds):
        """The machine that has all the sites is suspended."""
        self.now += seconds * SECOND
        for process in self.processes.values():
            process.executor.sleep(seconds * SECOND)

    def submit(self, site, *command, cpus=1, limit=1000, tasks=None, size=0, **terms):
        if limit is None:
            limit, terms["limit"] = 3600, "default"
        job = Job(0, site, 0, Request(cpus), limit * SECOND, terms=Terms(**terms))
        invocation = Invocation([str(word).encode() for word in command], {}, [], [])
        if size:
            writer = BlobWriter(self.processes[site].store.payloads.blobs.write)
            writer.add(archive_of({"in": bytes(size)})[0].head)
            invocation.inputs = [writer.finish(copied=writer.size)]
        request, home = (
            Submission(str(next(self._number)), job, invocation, tasks),
            self.processes[site],
        )
        return submission.accept(home.peer, request, home.path.parent)[0][0]

    def cancel(self, job):
        self.processes[self.stored(job).job.home].peer.cancel([job])
        self.run(0.001)

    def update(self, jobs, change, tries=5):
        """Like the command, it asks until no job is left to be handed back. It returns those."""
        for _ in range(tries):
            peer = self.processes[self.stored(jobs[0]).job.home].peer
            if not (jobs := peer.update(jobs, change, partial(submission.check_fit, peer))):
                break
            self.run(0.2)
        return jobs

    def retry(self, *jobs, time=0):
        peer = self.processes[self.stored(jobs[0]).job.home].peer
        plan = peer.store.to_retry(jobs)
        peer.retry(plan.jobs, JobChange(time * SECOND), partial(submission.check_fit, peer))
        return plan

    def stored(self, job):
        return next(t for p in self.processes.values() for t in p.store.stored_jobs([job]))

    def fate(self, job):
        state = self.stored(job).state
        return state and state.label

    def result(self):
        result = LiveHistory(self.state.path).result
        assert result.summary["violations"] == []
        return result


@pytest.fixture
def pretend(scenario, tmp_path):
    def make(sites, changes=None, nodes=1, has_defaults=False):
        changes = ({} if has_defaults else {"grid.policy": "sender"}) | (changes or {})
        return PretendGrid(scenario(sites, changes), tmp_path / "state", nodes)

    return make
