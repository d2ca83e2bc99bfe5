"""The actor that keeps one node's copies of other nodes' journals.

A copy is in `copies/JOURNAL/N/`. Nodes may share a disk, so each keeper locks an N of its own.
"""

import shutil
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path
from socket import gethostname
from tempfile import gettempdir
from threading import Lock
from typing import Any

import ray

from peergrid.peers.journal.file_holder import FileHolder, standing_in
from peergrid.peers.journal.holder import Standing
from peergrid.peers.journal.journal_file import COPIES, FILE
from peergrid.peers.journal.private_files import LOCK, lock, make_private
from peergrid.peers.journal.writer import alone
from .placement import LASTING, on_node

FETCH_SECONDS = 60  # for one piece of a snapshot
THREADS = 16


class Keeper:
    def __init__(self, root: str, is_durable: bool, announce: Callable[[], object] | None) -> None:
        """A relative root is within this node's temporary folder."""
        self._root, self._is_durable = Path(gettempdir(), root), is_durable
        self._holders: dict[int, FileHolder] = {}
        self._turns = defaultdict[int, Lock](Lock)
        if announce:
            announce()

    def machine(self) -> str:
        return gethostname()

    def call(self, journal: int, method: str, *arguments: object) -> Any:
        with self._turns[journal]:
            if journal not in self._holders:
                self._holders[journal] = holder_on_ray(self._place(journal), self._is_durable)
            if (holder := self._holders[journal]).standing() and not holder.path.exists():
                holder.discard()  # an open file would go on taking writes
            return getattr(holder, method)(*arguments)

    def standing_at(self, path: str) -> Standing | None:
        """Of a journal that a peer has, or once had, on this node."""
        if not (file := self._root / path).exists():
            return None
        return standing_in(file) or alone("")  # as one from before there were copies

    def leave(self, discard: bool = False) -> None:
        """Each copy becomes one file."""
        for journal in list(self._holders):
            self.call(journal, "close")
        if discard:
            shutil.rmtree(self._root, ignore_errors=True)

    def _place(self, journal: int) -> Path:
        """The latest copy that no other keeper has, or else an empty place."""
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


def name_of(run: str, node: str) -> str:
    return f"keepers/{run}/{node}"


def holder_on_ray(path: Path, is_durable: bool = True) -> FileHolder:
    return FileHolder(path, is_durable, ray.put, lambda ref: ref.future().result(FETCH_SECONDS))


def start_keeper(
    run: str, node: str, root: str, is_durable: bool, announce: Callable[[], object] | None = None
) -> Any:
    """A durable one outlives the driver, and its copies a loss of power."""
    options = LASTING | on_node(node) | {"name": name_of(run, node), "get_if_exists": True}
    options |= {"max_concurrency": THREADS, "lifetime": "detached" if is_durable else None}
    return ray.remote(Keeper).options(**options).remote(root, is_durable, announce)
