"""Gives a starting site a journal that it can trust, from its own disk or from a copy.

A journal is *unsound* if it is missing, empty, damaged, another site's, or out of date. A *mark* is
a note of how far the journal had got at some moment, so a journal that falls short of a mark is out
of date. One mark is kept in a file beside the journal, and one in the grid's config.

No site starts on a journal that falls short of either mark, unless the user gives `--accept-loss`
to `up`. Without that flag, files are changed only once a journal that reaches the marks has been
found.
"""

import secrets
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from socket import gethostname

from msgspec import DecodeError, json, msgpack

from peergrid.peers.journal.copies import Keepers, NoQuorum, Writer, sole_copy
from peergrid.peers.journal.journal_file import (
    FILE,
    EmptyJournal,
    FileCopyStore,
    copy_state_in,
    is_damage,
)
from peergrid.peers.journal.private_files import sync_to_disk
from peergrid.peers.live.requests import (
    MAX_SITES,
    Layout,
    LiveState,
    Mark,
    TooFewCopies,
    UnsoundJournal,
)
from peergrid.peers.ports import open_runs
from .store import Store

MARK_FILE = "mark.json"
# After a loss it is not known which ids were issued, so serial numbers jump to a multiple of this.
SERIALS_SKIPPED = 10**6


def take_over(
    folder: Path,
    site: int,
    layout: Layout,
    keepers: Keepers,
    is_first_start: bool = False,
    open_copy: Callable[[Path], FileCopyStore] = FileCopyStore,
) -> Store:
    """Makes this process the only writer of a site's journal, and returns the open store.

    Raises UnsoundJournal if there is no journal to trust. With `is_first_start`, the whole file is
    checked for damage. A restart by Ray skips that check, since it should be quick.
    """
    path, name, now = folder / FILE, secrets.token_hex(8), layout.now()
    marks = marks_of(folder, layout.marks.get(site))

    def writer_on(own: FileCopyStore) -> tuple[Writer, FileCopyStore]:
        writer = Writer(name, own, keepers, layout.grid.settings.replicas)
        try:
            writer.confirm()
        except NoQuorum as error:
            own.close()
            raise TooFewCopies(str(error), True) from None
        return writer, own

    def begin_alone(term: int) -> None:
        store = Store(path, site)
        with closing(store.database):
            store.sync(always=True)
        with closing(own := open_copy(path)):
            own.save(sole_copy(name, term), None)

    unsound = _unsoundness_of(folder, site, marks, is_first_start)
    has_copy = _has_copy(keepers, marks)
    try:
        if unsound and not has_copy:
            raise unsound
        if unsound and not unsound.is_only_old:
            set_aside(folder, now)
        # The journal is new, or was written before journals had copies.
        if not (has_copy or copy_state_in(path)):
            begin_alone(0)
        writer, own = writer_on(open_copy(path))
    except UnsoundJournal as error:
        # Only the owner can accept a loss, by `up --accept-loss`.
        if not (is_first_start and site in layout.accepted_losses):
            raise
        if not error.is_only_old:
            set_aside(folder, now)
        with closing(own := open_copy(path)):
            Writer(name, own, keepers, 0).overrule(now)
        accept_loss(folder, site, marks, now)
        begin_alone(now)
        writer, own = writer_on(open_copy(path))
    own.share(store := Store(path, site))
    store.writer = writer
    _note_place(store, own)
    sync_to_disk(folder)
    note_mark(folder, store)
    return store


def _unsoundness_of(
    folder: Path, site: int, marks: list[Mark], is_thorough: bool
) -> UnsoundJournal | None:
    try:
        check(folder, site, marks, is_thorough)
    except UnsoundJournal as unsound:
        return unsound
    return None


def _has_copy(keepers: Keepers, marks: list[Mark]) -> bool:
    """Whether another node has a copy that reaches the marks.

    The site must not start from an older copy. That copy would then have the latest term, and so
    would win over the up-to-date journal if that were found later.
    """
    packed = filter(None, keepers.ask(keepers.nodes(), "engine_state").values())
    return any(
        all(state.clock >= mark.clock and mark.identity in ("", state.identity) for mark in marks)
        for state in (msgpack.decode(one, type=LiveState) for one in packed)
    )


def _note_place(store: Store, own: FileCopyStore) -> None:
    """Saves where the site now runs.

    If the site has moved to another node, its running attempts are put in the list `unseen`. The
    site can neither watch nor stop them from its new node.
    """
    state, copy = store.state(), own.copy_state()
    assert copy
    state.host, place = gethostname(), f"{gethostname()}/{copy.name}"
    if state.place not in (None, place):
        state.unseen = list(open_runs(store.read().rows))
    state.place = place
    store.sync(always=True)


def note_mark(folder: Path, store: Store) -> None:
    """Writes the mark beside the journal. It needs no sync, since an older mark is still true."""
    with suppress(OSError):
        (folder / MARK_FILE).write_bytes(json.encode(store.mark()))


def marks_of(folder: Path, in_config: Mark | None) -> list[Mark]:
    """Returns the marks that a site's journal must reach."""
    marks = [in_config] if in_config else []
    with suppress(OSError, DecodeError):
        marks.append(json.decode((folder / MARK_FILE).read_bytes(), type=Mark))
    return marks


def check(folder: Path, site: int, marks: list[Mark], is_thorough: bool = False) -> None:
    """Raises UnsoundJournal unless the journal is this site's and reaches the marks.

    It changes nothing. With no marks the site is new, and need not have a journal yet.
    """
    path = folder / FILE
    if not (path.exists() and path.stat().st_size):
        if marks:
            raise UnsoundJournal(f"its journal is {'empty' if path.exists() else 'gone'}", False)
        return
    try:
        store = Store(path, site, to_write=False)
        with closing(store.database):
            if is_thorough and (found := store.one("PRAGMA quick_check(1)")) != "ok":
                raise UnsoundJournal(f"its journal is damaged ({found.splitlines()[-1]})", False)
            has, writer = store.mark(), store.one("SELECT peer FROM records LIMIT 1")
            first_job = store.one("SELECT min(id) FROM tickets")
    except EmptyJournal:
        if marks:
            raise UnsoundJournal("its journal is empty", False) from None
        return
    except (sqlite3.DatabaseError, DecodeError) as error:
        if isinstance(error, sqlite3.Error) and not is_damage(error):
            raise  # Other errors, such as a full disk, may pass.
        raise UnsoundJournal(f"its journal is damaged ({error})", False) from None
    owners = {writer, first_job and first_job % MAX_SITES} - {None}
    identities = {mark.identity for mark in (has, *marks)} - {""}
    if owners - {site} or len(identities) > 1:
        raise UnsoundJournal("its journal is that of another site or grid", False)
    if any(has.clock < mark.clock or has.serial < mark.serial for mark in marks):
        raise UnsoundJournal("its journal is older than it has been, and lacks its end", True)


def set_aside(folder: Path, now: int) -> None:
    """Renames an unsound journal's files, so that nothing is deleted."""
    for file in list(folder.glob(f"{FILE}*")):
        file.rename(file.with_name(f"set-aside-{now}-{file.name}"))


def accept_loss(folder: Path, site: int, marks: list[Mark], now: int) -> None:
    """Makes the journal that is there, or a new one, sound by moving it past its marks."""
    store = Store(folder / FILE, site)
    with closing(store.database):
        state, known = store.state(), [store.mark(), *marks]
        serial = max(mark.serial for mark in known)
        state.least_serial = (serial // SERIALS_SKIPPED + 1) * SERIALS_SKIPPED
        state.loss = state.clock = max(now, *(mark.clock for mark in known))
        state.identity = next((mark.identity for mark in marks if mark.identity), state.identity)
        store.sync(always=True)
        note_mark(folder, store)
