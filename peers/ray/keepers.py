"""Keepers: the actors that keep copies of journals, and how a journal's writer reaches them.

Each node has one keeper, which keeps copies of other nodes' journals. A copy is in
`copies/JOURNAL/N/`. Nodes may share a disk, so each keeper locks a number N of its own. The witness
that breaks ties is Ray's head. `peers/journal/copies.py` has the rules that all of them follow.
"""

import shutil
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from socket import gethostname
from tempfile import gettempdir
from threading import Lock, Thread
from typing import Any

import ray
from ray.exceptions import RayError

from peergrid.peers.journal.copies import CopyState, NoQuorum, Tie, sole_copy
from peergrid.peers.journal.journal_file import COPIES, FILE, FileCopyStore, copy_state_in
from peergrid.peers.journal.private_files import LOCK, lock, make_private
from peergrid.policies.model.chance import digest
from .head_store import HeadStore, within
from .placement import LASTING, on_node

FETCH_SECONDS = 60  # A piece of a snapshot must arrive within this time.
THREADS = 16
LOOK_EVERY_SECONDS = 2  # how often a writer looks for new keepers
START_SECONDS = 10
# If a call takes longer than this, the writer checks that the keeper is alive and merely busy.
USUAL_SECONDS = 0.2
# After these times, a writer stops waiting even for a keeper that is alive.
WRITE_SECONDS, SNAPSHOT_SECONDS = 30, 1800
PAUSE_SECONDS = 10  # A keeper is left out for this long after an error, such as a full disk.


class Keeper:
    """The actor that keeps one node's copies."""

    def __init__(self, root: str, is_durable: bool, announce: Callable[[], object] | None) -> None:
        """A relative `root` is taken to be within this node's temporary folder."""
        self._root, self._is_durable = Path(gettempdir(), root), is_durable
        self._stores: dict[int, FileCopyStore] = {}
        self._turns = defaultdict[int, Lock](Lock)
        if announce:
            announce()

    def machine(self) -> str:
        return gethostname()

    def call(self, journal: int, method: str, *arguments: object) -> Any:
        """Calls a method of one journal's `CopyStore`. Calls for one journal take turns."""
        with self._turns[journal]:
            if journal not in self._stores:
                self._stores[journal] = copy_store_on_ray(self._place(journal), self._is_durable)
            if (store := self._stores[journal]).copy_state() and not store.path.exists():
                # Somebody has deleted the file, which would go on taking writes while it is open.
                store.discard()
            return getattr(store, method)(*arguments)

    def copy_state_at(self, path: str) -> CopyState | None:
        """Returns the state of a site's own journal, if the site runs or once ran on this node."""
        if not (file := self._root / path).exists():
            return None
        # A journal that has no state counts as one that has never had copies.
        return copy_state_in(file) or sole_copy("")

    def leave(self, discard: bool = False) -> None:
        """Closes every copy, which leaves each as a single file, and deletes them if asked."""
        for journal in list(self._stores):
            self.call(journal, "close")
        if discard:
            shutil.rmtree(self._root, ignore_errors=True)

    def _place(self, journal: int) -> Path:
        """Chooses a file for this keeper's copy of a journal, and locks its folder.

        It takes the most recent copy that no other keeper has locked, or else a new folder.
        """
        folder, written = self._root / COPIES / str(journal), {}
        for path in folder.glob(f"*/{FILE}"):
            with suppress(OSError):
                written[path.parent] = path.stat().st_mtime
        latest = sorted(written, key=written.__getitem__, reverse=True)
        for place in chain(latest, (folder / str(number) for number in count())):
            make_private(place)
            if lock(place / LOCK) is not None:
                break
        return place / FILE


def keeper_name(run: str, node: str) -> str:
    return f"keepers/{run}/{node}"


def copy_store_on_ray(path: Path, is_durable: bool = True) -> FileCopyStore:
    """A copy whose snapshots travel through Ray's object store."""
    return FileCopyStore(path, is_durable, ray.put, lambda ref: ref.future().result(FETCH_SECONDS))


def start_keeper(
    run: str, node: str, root: str, is_durable: bool, announce: Callable[[], object] | None = None
) -> Any:
    """Starts a node's keeper.

    A durable keeper outlives the process that started it, and its copies survive a loss of power.
    """
    options = LASTING | on_node(node) | {"name": keeper_name(run, node), "get_if_exists": True}
    options |= {"max_concurrency": THREADS, "lifetime": "detached" if is_durable else None}
    return ray.remote(Keeper).options(**options).remote(root, is_durable, announce)


class RayKeepers:
    """The `Keepers` of one journal on a Ray cluster.

    Every call returns soon, even on a node that is cut off. A keeper that has been silent is left
    out until it answers again, so a lost node holds a writer up only once.
    """

    def __init__(self, run: str, journal: int, witness: str, patience: float) -> None:
        """Finds the keepers of this run.

        `witness` is the name under which Ray's head records broken ties. All runs that use the same
        journals must give the same name. `patience` is how many seconds to wait for a sign of life.
        """
        self.here = ray.get_runtime_context().get_node_id()
        self._prefix, self._journal, self._patience = keeper_name(run, ""), journal, patience
        self._head = HeadStore(f"{witness}/ties/{journal}")
        self._actors: dict[str, Any] = {}
        # A greeting is a call that a keeper answers with its machine's name. This has the latest
        # greeting to each.
        self._greetings: dict[str, Future[str]] = {}
        self._paused: dict[str, float] = {}
        self._look()
        wait(self._greetings.values(), START_SECONDS)

    def keep_looking(self) -> None:
        def look() -> None:
            while True:
                time.sleep(LOOK_EVERY_SECONDS)
                with suppress(RayError, OSError):
                    self._look()

        Thread(target=look, daemon=True).start()

    def nodes(self) -> list[str]:
        """The nodes whose keepers answer. Those on other machines come first."""
        machines = {node: self._machine_of(node) for node in self._actors}
        return sorted(
            (node for node, machine in machines.items() if machine),
            key=lambda node: (machines[node] == gethostname(), digest(self._journal, node)),
        )

    def ask(self, nodes: Iterable[Any], method: str, *arguments: object) -> dict[Any, Any]:
        actors = {n: actor for n in nodes if (actor := self._actors.get(n)) and self._machine_of(n)}
        calls = {
            node: actor.call.remote(self._journal, method, *arguments).future()
            for node, actor in actors.items()
        }
        longest = (
            SNAPSHOT_SECONDS if method in ("export_snapshot", "install_snapshot") else WRITE_SECONDS
        )
        give_up = time.monotonic() + longest
        while late := wait(calls.values(), USUAL_SECONDS).not_done:
            wait([self._greet(n, actors[n]) for n in calls if calls[n] in late], self._patience)
            calls = {node: call for node, call in calls.items() if self._machine_of(node)}
            if time.monotonic() > give_up:
                break
        failed = [node for node, call in calls.items() if not call.done() or call.exception()]
        self._paused |= dict.fromkeys(failed, time.monotonic() + PAUSE_SECONDS)
        return {node: call.result() for node, call in calls.items() if node not in failed}

    def ties(self) -> tuple[int, Tie | None]:
        count = self._of_witness(self._head.count)
        return count, self._of_witness(self._head.get, str(count))

    def break_tie(self, count: int, tie: Tie) -> bool:
        return bool(self._of_witness(self._head.add, str(count + 1), tie))

    def _of_witness(self, *call: Any) -> Any:
        try:
            return within(self._patience, *call)
        except (TimeoutError, RayError):
            raise NoQuorum(1, 2) from None

    def _machine_of(self, node: str) -> str | None:
        """The name of a node's machine, or None while its keeper is left out."""
        greeting = self._greetings[node]
        is_up = greeting.done() and not greeting.exception()
        return greeting.result() if is_up and self._paused.get(node, 0) < time.monotonic() else None

    def _greet(self, node: str, actor: Any) -> Future[str]:
        self._greetings[node] = actor.machine.remote().future()
        return self._greetings[node]

    def _look(self) -> None:
        actors = {}
        for name in ray.util.list_named_actors():
            if (node := name.removeprefix(self._prefix)) == name:
                continue
            greeting = self._greetings.get(node)
            if node in self._actors and greeting and not (greeting.done() and greeting.exception()):
                actors[node] = self._actors[node]
                continue
            with suppress(ValueError):  # The actor may have gone since it was listed.
                actors[node] = ray.get_actor(name)
                self._greet(node, actors[node])
        self._actors = actors
