"""A site's files that are too large for its journal. They travel in pieces, and have no copies.

Each is `files/JOB.ATTEMPT/N`, and lasts as long as the journal has that parcel. A file that is on
its way, or whose job has no id yet, is in a folder of another name.
"""

import os
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from peergrid.peers.engines.private_files import sync_to_disk
from peergrid.peers.handoff import AttemptKey
from .file_transfer import PackedFile

PIECE_BYTES = 4_000_000
ABANDONED_SECONDS = 3600  # after this long without a new piece


class LargeFiles:
    def __init__(self, site_folder: Path) -> None:
        self._folder = site_folder / "files"

    def path_of(self, large: bytes) -> Path:
        """An absolute one stays as it is."""
        return self._folder / os.fsdecode(large)

    def read(self, large: bytes, offset: int) -> bytes:
        with self.path_of(large).open("rb") as file:
            return os.pread(file.fileno(), PIECE_BYTES, offset)

    def write(self, large: bytes, offset: int, piece: bytes) -> None:
        (path := self.path_of(large)).parent.mkdir(parents=True, exist_ok=True)
        with path.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())
        os.utime(path.parent)

    def adopt(self, files: Sequence[PackedFile], parcel: AttemptKey) -> list[PackedFile]:
        """The same files, now that parcel's, and on the disk."""
        adopted = list(files)
        for number, file in ((n, file) for n, file in enumerate(files) if file.large):
            large = f"{parcel[0]}.{parcel[1]}/{number}".encode()
            (path := self.path_of(large)).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            self._take(self.path_of(file.large).resolve(), path)
            adopted[number] = structs.replace(file, large=large)
        return adopted

    def has_any(self) -> bool:
        return any(self._folder.glob("*"))

    def drop(self, arrival: str) -> None:
        shutil.rmtree(self._folder / arrival, ignore_errors=True)

    def sweep(self, is_kept: Callable[[int, int], bool]) -> None:
        for folder in self._folder.glob("*"):
            with suppress(OSError):
                if parcel := re.fullmatch(r"(-?\d+)\.(\d+)", folder.name):
                    is_wanted = is_kept(int(parcel[1]), int(parcel[2]))
                else:
                    is_wanted = time.time() < folder.stat().st_mtime + ABANDONED_SECONDS
                if not is_wanted:
                    self.drop(folder.name)

    def _take(self, source: Path, path: Path) -> None:
        """A file that has a name elsewhere is copied, since someone may yet change it."""
        with suppress(OSError):  # as on a disk that has no links
            is_ours = source.is_relative_to(self._folder.parent.resolve())
            if is_ours and source.stat().st_nlink == 1:
                path.hardlink_to(source)
        if not path.exists():
            shutil.copyfile(source, path)
        for written in (path, path.parent, self._folder):
            sync_to_disk(written)


def arriving(files: Sequence[PackedFile], arrival: str) -> list[PackedFile]:
    """The same files, as their receiver has them until it adopts them. `arrival` has no dot."""
    return [
        structs.replace(file, large=f"{arrival}/{number}".encode()) if file.large else file
        for number, file in enumerate(files)
    ]


def offsets(file: PackedFile) -> range:
    return range(0, file.size, PIECE_BYTES)
