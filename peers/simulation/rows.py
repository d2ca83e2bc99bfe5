"""A host's new records, packed as they come. As tuples they would fill the processor's cache."""

from array import array

from peergrid.peers.records import FIELDS, Row


class PackedRows:
    def __init__(self) -> None:
        self._width, self._used = len(FIELDS), 0
        self._cells = array("q", [0]) * (64 * self._width)

    def __len__(self) -> int:
        return self._used // self._width

    def add(
        self, time: int, kind: int, peer: int, job: int, attempt: int, other: int, value: int
    ) -> None:
        at = self._used
        if at == len(self._cells):
            self._cells = array("q", bytes(self._cells) * 2)
        self._cells[at], self._cells[at + 1], self._cells[at + 2] = time, kind, peer
        self._cells[at + 3], self._cells[at + 4] = job, attempt
        self._cells[at + 5], self._cells[at + 6] = other, value
        self._used = at + self._width

    def append(self, row: Row) -> None:
        time, kind, peer, job, attempt, other, value = row
        self.add(time, kind, peer, job, attempt, other, value)

    def take(self) -> bytes:
        """Removes them all, and returns them in the form that `records.pack_rows` gives."""
        packed, self._used = bytes(self._cells[: self._used]), 0
        return packed
