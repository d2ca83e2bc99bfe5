"""Detects that a site has been away, as when its machine slept or its process was stopped.

After an absence, a site waits for a full lease before it gives up any attempt of its own jobs and
runs the job again. It publishes that promise in a small *presence file*. When a job's grant is
about to end, a watchdog on the same machine reads the file of the job's home. It lets the job run
on for as long as the home has promised to wait. So no job is stopped because the machine slept.
"""

import os
from collections.abc import Callable
from pathlib import Path
from struct import Struct, error

FILE = "presence"
NOTES_PER_LEASE = 8
# A site has been away if it has not written its file for a quarter of a lease. Grants still have
# half a lease left by then.
ABSENCES_PER_LEASE = 4
# The file has three numbers: the steady time from which the site counts as away, the steady time at
# which it last came back, and its lease.
_PROMISE = Struct("3q")


class Presence:
    """A site's heartbeat, which it writes to its presence file several times in each lease."""

    def __init__(self, folder: Path, steady: Callable[[], int], lease: int) -> None:
        self._path, self._steady, self._lease = folder / FILE, steady, lease
        self._woke = self.due = 0
        self._away_from = -1  # A site that starts has been away until now.

    def has_been_away(self) -> bool:
        """Whether the site was away since the last call. Call this again at the time `self.due`."""
        if (now := self._steady()) < self.due:
            return False
        away_from = now + self._lease // ABSENCES_PER_LEASE
        woke = now if now > self._away_from else self._woke
        file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(file, _PROMISE.pack(away_from, woke, self._lease))
        finally:
            os.close(file)
        # The clock is read again after the write. Until the write, a watchdog could still read the
        # old file and conclude that the site was away, and the site must then keep the promise.
        was_away = self._steady() > self._away_from
        self._away_from, self._woke = away_from, woke
        self.due = now + self._lease // NOTES_PER_LEASE
        return was_away


def no_replacement_before(file: str, now: int) -> int:
    """Returns the steady time before which this file's site will replace no attempt."""
    try:
        away_from, woke, lease = _PROMISE.unpack(Path(file).read_bytes())
    except (OSError, error):
        return 0
    return int((now if now > away_from else woke) + lease)
