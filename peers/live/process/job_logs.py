"""Copies a command's standard output and error to files. A long log keeps both ends."""

import os
import select
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from peergrid.peers.live.files.file_transfer import MAX_STREAM_BYTES, TAIL_BYTES


class LogCopy:
    """On a full disk the rest is dropped, and the job goes on."""

    def __init__(self, stream: IO[bytes], path: Path, remarks: list[str]) -> None:
        self.stream, self._path, self._remarks = stream, path, remarks
        self._room, self._tail, self._later = MAX_STREAM_BYTES, bytearray(), 0

    def read(self) -> bool:
        """Returns whether more may come."""
        chunk = os.read(self.stream.fileno(), 2**16)
        start, rest = chunk[: self._room], chunk[self._room :]
        self._room = self._room - len(start) if start and self._write(start) else 0
        self._tail += rest
        self._later += len(rest)
        del self._tail[:-TAIL_BYTES]
        return bool(chunk)

    def close(self) -> None:
        self.stream.close()
        if left_out := self._later - len(self._tail):
            name = self._path.name
            self._remarks.append(f"{left_out:,} bytes were left out of the middle of its {name}")
            self._tail[:0] = f"\n[{left_out:,} bytes left out]\n".encode()
        if self._tail:
            self._write(self._tail)

    def _write(self, chunk: bytes | bytearray) -> bool:
        try:
            with self._path.open("ab") as file:
                file.write(chunk)
        except OSError as error:
            self._remarks.append(f"its {self._path.name} was cut short: {error.strerror}")
            return False
        return True


class JobLogs:
    def __init__(self, copies: Iterable[LogCopy]) -> None:
        self.open, self._poll = {copy.stream.fileno(): copy for copy in copies}, select.poll()
        for descriptor in self.open:
            self._poll.register(descriptor, select.POLLIN)

    def copy(self, seconds: float) -> None:
        """Waits that long at most for more."""
        for descriptor, _ in self._poll.poll(1000 * seconds):
            if not self.open[descriptor].read():
                self._poll.unregister(descriptor)
                self.open.pop(descriptor).close()

    def close(self) -> None:
        while self.open:
            self.open.popitem()[1].close()
