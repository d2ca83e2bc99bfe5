"""How a site gets hold of its journal: from its own disk, from copies, or with a loss accepted.

Nothing is changed until a journal is known to be at hand that has got as far as the marks say.
"""

import secrets
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from socket import gethostname

from msgspec import msgpack

from peergrid.peers.journal.file_holder import FileHolder, standing_in
from peergrid.peers.journal.journal_file import FILE
from peergrid.peers.journal.private_files import sync_to_disk
from peergrid.peers.journal.writer import Keepers, NoQuorum, Writer, alone
from peergrid.peers.live.requests import Layout, LiveState, Mark, TooFewCopies, UnsoundJournal
from peergrid.peers.ports import open_runs
from .soundness import accept_loss, check, marks_of, note_mark, set_aside
from .store import Store


def take_over(
    folder: Path,
    site: int,
    layout: Layout,
    keepers: Keepers,
    is_first_start: bool = False,
    holder: Callable[[Path], FileHolder] = FileHolder,
) -> Store:
    """A first start checks the whole file. A restart by Ray should be quick."""
    path, name, now = folder / FILE, secrets.token_hex(8), layout.now()
    marks = marks_of(folder, layout.marks.get(site))

    def writer_on(own: FileHolder) -> tuple[Writer, FileHolder]:
        writer = Writer(name, own, keepers, layout.grid.settings.replicas)
        try:
            writer.confirm()
        except NoQuorum as error:
            own.close()
            raise TooFewCopies(str(error), True) from None
        return writer, own

    def begin_alone(term: int) -> None:
        with closing((store := Store(path, site)).database):
            store.sync(always=True)
        with closing(own := holder(path)):
            own.save(alone(name, term), None)

    unsound = _fault_of(folder, site, marks, is_first_start)
    has_copy = _has_copy(keepers, marks)
    try:
        if unsound and not has_copy:
            raise unsound
        if unsound and not unsound.is_only_old:
            set_aside(folder, now)
        if not (has_copy or standing_in(path)):  # it is new, or from before there were copies
            begin_alone(0)
        writer, own = writer_on(holder(path))
    except UnsoundJournal as error:
        if not (is_first_start and site in layout.accepted_losses):
            raise
        if not error.is_only_old:
            set_aside(folder, now)
        with closing(own := holder(path)):
            Writer(name, own, keepers, 0).overrule(now)
        accept_loss(folder, site, marks, now)
        begin_alone(now)
        writer, own = writer_on(holder(path))
    own.share(store := Store(path, site))
    store.writer = writer
    _note_place(store, own)
    sync_to_disk(folder)
    note_mark(folder, store)
    return store


def _fault_of(
    folder: Path, site: int, marks: list[Mark], is_thorough: bool
) -> UnsoundJournal | None:
    try:
        check(folder, site, marks, is_thorough)
    except UnsoundJournal as unsound:
        return unsound
    return None


def _has_copy(keepers: Keepers, marks: list[Mark]) -> bool:
    """An older one must not take over, or it would outrank the right one when that is found."""
    packed = filter(None, keepers.ask(keepers.nodes(), "engine_state").values())
    return any(
        all(state.clock >= mark.clock and mark.identity in ("", state.identity) for mark in marks)
        for state in (msgpack.decode(one, type=LiveState) for one in packed)
    )


def _note_place(store: Store, own: FileHolder) -> None:
    """Attempts that were started in another place cannot be seen from here, nor ended."""
    state, standing = store.state(), own.standing()
    assert standing
    state.host, place = gethostname(), f"{gethostname()}/{standing.name}"
    if state.place not in (None, place):
        state.unseen = list(open_runs(store.read().rows))
    state.place = place
    store.sync(always=True)
