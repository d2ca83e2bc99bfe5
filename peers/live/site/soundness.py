"""Knows a site's journal that is missing, empty, damaged, foreign or older than it should be.

A *mark* says how far a journal had got. One is kept beside it, and one in the grid's roster. No
site starts on a journal that falls short of either, until its owner accepts the loss.
"""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from msgspec import DecodeError, json

from peergrid.peers.journal.journal_file import FILE, EmptyJournal, is_damage
from peergrid.peers.live.requests import MAX_SITES, Mark, UnsoundJournal
from .store import Store

MARK_FILE = "mark.json"
SERIALS_SKIPPED = 10**6  # after a loss, since it may not be known which ids were issued


def note_mark(folder: Path, store: Store) -> None:
    """It follows the journal's own sync, and needs none: a mark that is behind is still true."""
    with suppress(OSError):
        (folder / MARK_FILE).write_bytes(json.encode(store.mark()))


def marks_of(folder: Path, in_roster: Mark | None) -> list[Mark]:
    marks = [in_roster] if in_roster else []
    with suppress(OSError, DecodeError):
        marks.append(json.decode((folder / MARK_FILE).read_bytes(), type=Mark))
    return marks


def check(folder: Path, site: int, marks: list[Mark], is_thorough: bool = False) -> None:
    """It changes nothing. With no marks, the site is new, and need have no journal yet."""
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
            raise  # such as a full disk, which passes
        raise UnsoundJournal(f"its journal is damaged ({error})", False) from None
    owners = {writer, first_job and first_job % MAX_SITES} - {None}
    identities = {mark.identity for mark in (has, *marks)} - {""}
    if owners - {site} or len(identities) > 1:
        raise UnsoundJournal("its journal is that of another site or grid", False)
    if any(has.clock < mark.clock or has.serial < mark.serial for mark in marks):
        raise UnsoundJournal("its journal is older than it has been, and lacks its end", True)


def set_aside(folder: Path, now: int) -> None:
    for file in list(folder.glob(f"{FILE}*")):
        file.rename(file.with_name(f"set-aside-{now}-{file.name}"))


def accept_loss(folder: Path, site: int, marks: list[Mark], now: int) -> None:
    """Go on with the journal that is there, or with a new one."""
    store = Store(folder / FILE, site)
    with closing(store.database):
        state, known = store.state(), [store.mark(), *marks]
        serial = max(mark.serial for mark in known)
        state.least_serial = (serial // SERIALS_SKIPPED + 1) * SERIALS_SKIPPED
        state.loss = state.clock = max(now, *(mark.clock for mark in known))
        state.identity = next((mark.identity for mark in marks if mark.identity), state.identity)
        store.sync(always=True)
        note_mark(folder, store)
