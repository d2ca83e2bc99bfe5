"""Copies a command's standard output and error to its folder, and to the files that it named."""

import os
import select
from pathlib import Path
from socket import gethostname
from subprocess import Popen
from typing import IO

from peergrid.peers.live.files import log_files
from peergrid.peers.live.files.blobs import room_in
from peergrid.peers.live.requests import STREAMS, LogFiles

LOOK_EVERY_BYTES = 2**18  # at the room on the disk


class LogCopy:
    """At the disk's reserve the rest is dropped, and the job goes on."""

    def __init__(
        self, stream: IO[bytes], path: Path, remarks: list[str], named: bytes | None, append: bool
    ) -> None:
        self.stream, self._path, self._remarks, self._named = stream, path, remarks, named
        self._kept, self._is_cut = 0, False
        self._write_named(b"", is_first=not append)

    def read(self) -> bool:
        """Returns whether more may come."""
        if chunk := os.read(self.stream.fileno(), 2**16):
            looks = self._kept // LOOK_EVERY_BYTES != (self._kept + len(chunk)) // LOOK_EVERY_BYTES
            if not self._is_cut:
                self._keep(chunk, looks)
            self._write_named(chunk)
        return bool(chunk)

    def _keep(self, chunk: bytes, looks: bool) -> None:
        try:
            if looks and room_in(self._path.parent) < LOOK_EVERY_BYTES:
                raise OSError(0, "the disk is nearly full")
            with self._path.open("ab") as file:
                self._kept += file.write(chunk)
        except OSError as error:
            self._is_cut = True
            self._remarks.append(
                f"its {self._path.name} was cut after {self._kept:,} bytes: {error.strerror}"
            )

    def _write_named(self, chunk: bytes, is_first: bool = False) -> None:
        if not self._named:
            return
        try:
            if self._is_cut and room_in(Path(os.fsdecode(self._named))) < len(chunk):
                raise OSError(0, "the disk is nearly full")
            log_files.write(self._named, chunk, is_first)
        except OSError as error:
            self._remarks.append(log_files.unwritten(self._named, error))
            self._named = None


class JobLogs:
    def __init__(
        self, process: Popen[bytes], folder: Path, files: LogFiles | None, remarks: list[str]
    ) -> None:
        named, append = (
            (log_files.paths_of(files, gethostname()), files.append) if files else ({}, False)
        )
        copies = [
            LogCopy(stream, folder / name, remarks, named.get(name), append)
            for name, stream in zip(STREAMS, (process.stdout, process.stderr), strict=True)
            if stream
        ]
        self.open, self._poll = {copy.stream.fileno(): copy for copy in copies}, select.poll()
        for descriptor in self.open:
            self._poll.register(descriptor, select.POLLIN)

    def copy(self, seconds: float) -> None:
        """Waits that long at most for more."""
        for descriptor, _ in self._poll.poll(1000 * seconds):
            if not self.open[descriptor].read():
                self._poll.unregister(descriptor)
                self.open.pop(descriptor).stream.close()

    def close(self) -> None:
        while self.open:
            self.open.popitem()[1].stream.close()
