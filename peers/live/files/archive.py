"""Packs and unpacks the tar archives in which a job's inputs and outputs travel.

An archive is never whole in memory. It holds files, folders and symbolic links, with their modes
and times. Only the start of a large archive is copied to other nodes, so the smallest files come
first, and as many files as possible survive the loss of a disk.
"""

import errno
import io
import os
import shutil
import stat
import tarfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from tarfile import BLOCKSIZE, TarInfo
from typing import IO, Any, NamedTuple

from peergrid.peers.live.requests import PIECE_BYTES, Blob, Read, Write, piece_of
from .blobs import BlobWriter

# Up to this many bytes of an archive's files are copied to other nodes with the journal. The tar
# headers may add as many bytes again.
COPIED_BYTES = 64_000_000
MAX_DEPTH = 200

# This callback is given a path that cannot be packed, and the reason.
Skip = Callable[[Path, str], None]
Member = tuple[TarInfo, IO[bytes] | None]  # Only a regular file has content.


class Entry(NamedTuple):
    """A file, folder or link that is to be packed."""

    path: Path
    name: str  # This is its name within the archive.
    status: os.stat_result

    @property
    def size(self) -> int:
        return self.status.st_size if stat.S_ISREG(self.status.st_mode) else 0


def walk(
    path: Path,
    name: Path,
    skip: Skip,
    follows_links: bool = True,
    above: frozenset[tuple[int, int]] = frozenset(),
) -> Iterator[Entry]:
    """Yields a file, or a folder and all that it holds.

    `above` has the device and inode numbers of the folders that contain `path`, to detect loops.
    """
    try:
        status = path.stat(follow_symlinks=follows_links)
        children = sorted(path.iterdir()) if stat.S_ISDIR(status.st_mode) else []
    except OSError as error:
        is_dangling = isinstance(error, FileNotFoundError) and os.path.lexists(path)
        skip(path, "it is a link to nothing" if is_dangling else str(error.strerror))
        return
    if (identity := (status.st_dev, status.st_ino)) in above:
        skip(path, "it is a link to a folder that it is in")
    elif len(above) > MAX_DEPTH:
        skip(path, f"it is over {MAX_DEPTH} folders deep")
    elif stat.S_IFMT(status.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK):
        if name.parts:
            yield Entry(path, str(name), status)
        for child in children:
            yield from walk(child, name / child.name, skip, follows_links, above | {identity})
    else:
        skip(path, "it is neither a file nor a folder")


def pack(entries: Iterable[Entry], write: Write, skip: Skip) -> list[Blob]:
    """Writes the entries, and returns a list of one archive, or of none if nothing was packed."""
    writer, copied, content_bytes = BlobWriter(write), 0, 0
    for entry in sorted({one.name: one for one in entries}.values(), key=lambda one: one.size):
        try:
            header = _header_of(entry)
            opened = entry.path.open("rb") if header.isreg() else nullcontext()
        except OSError as error:
            skip(entry.path, str(error.strerror))
            continue
        with opened as content:
            for chunk in encoded((header, content), partial(skip, entry.path)):
                writer.add(chunk)
        content_bytes += entry.size
        if content_bytes <= COPIED_BYTES and writer.size <= 2 * COPIED_BYTES:
            copied = writer.size
    return [writer.finish(copied)] if writer.size else []


def encoded(member: Member, complain: Callable[[str], None] | None = None) -> Iterator[bytes]:
    """Yields a member's bytes in tar format. A file that has shrunk is padded with zeros."""
    header, content = member
    yield header.tobuf(tarfile.GNU_FORMAT)
    if content:
        for offset in range(0, header.size, PIECE_BYTES):
            wanted = min(PIECE_BYTES, header.size - offset)
            chunk = content.read(wanted)
            if complain and len(chunk) < wanted:
                complain("it shrank while it was read")
            yield chunk.ljust(wanted, b"\0")
    yield bytes(-header.size % BLOCKSIZE)


def members_of(archives: Sequence[Blob], read: Read) -> Iterator[Member]:
    """Yields the members of several archives.

    If files from different jobs have the same name, each goes in a folder that is named after its
    job.
    """
    uses, folders = Counter[str](), set[str]()
    if len({archive.job for archive in archives} - {""}) > 1:
        for archive in archives:
            if not archive.job:
                continue
            for header, _ in _members(archive, read):
                folders.update(map(str, Path(header.name).parents))
                if header.isdir():
                    folders.add(header.name)
                else:
                    uses[header.name] += 1
    for archive in archives:
        for header, content in _members(archive, read):
            if archive.job and not header.isdir():
                is_also_a_folder = header.name in folders and uses[header.name] > 0
                if uses[header.name] > 1 or is_also_a_folder:
                    header.name = f"{archive.job}/{header.name}"
            yield header, content


def members_in(stream: IO[bytes], end: int) -> Iterator[Member]:
    """Yields the members that are whole before the offset `end`. No end marker is needed."""
    if stream.tell() >= end:
        return
    try:
        with tarfile.open(fileobj=stream, mode="r:") as archive:
            while (header := archive.next()) and header.offset_data + header.size <= end:
                yield header, archive.extractfile(header) if header.isreg() else None
                # tarfile remembers every member, and there may be millions.
                archive.members.clear()  # type: ignore[attr-defined]
                if archive.offset >= end:
                    return
    except tarfile.TarError as error:
        raise OSError(errno.EIO, f"an archive is damaged ({error})") from None


def extract(members: Iterable[Member], folder: Path) -> list[Path]:
    """Writes the members in a folder, and returns their names.

    A later file replaces an earlier one. Nothing is written outside the folder or through a link.
    Each folder stays writable by its owner, since more files may have to go in it.
    """
    made, links = dict[Path, None](), set[Path]()
    for header, content in members:
        name = Path(header.name)
        path = folder / name
        ways_in = [*name.parents, name] if header.isdir() else list(name.parents)
        if name.is_absolute() or ".." in name.parts or not links.isdisjoint(ways_in):
            raise NotADirectoryError(errno.ENOTDIR, "it leads out of its folder", str(path))
        (path if header.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
        if name in made and not header.isdir():
            path.unlink()
            links.discard(name)
        if header.issym():
            path.symlink_to(header.linkname)
            links.add(name)
        elif header.isdir():
            path.chmod(header.mode & 0o777 | stat.S_IRWXU)
        elif content:
            with path.open("xb") as file:
                shutil.copyfileobj(content, file, PIECE_BYTES)
            path.chmod(header.mode & 0o777)
            os.utime(path, (path.stat().st_atime, header.mtime))
        else:
            continue
        made[name] = None
    return list(made)


def _header_of(entry: Entry) -> TarInfo:
    header, mode = TarInfo(entry.name), entry.status.st_mode
    header.size, header.mode, header.mtime = entry.size, mode & 0o777, int(entry.status.st_mtime)
    if stat.S_ISDIR(mode):
        header.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(mode):
        header.type, header.linkname = tarfile.SYMTYPE, os.readlink(entry.path)  # noqa: PTH115
    return header


def _members(archive: Blob, read: Read) -> Iterator[Member]:
    return members_in(io.BufferedReader(_Reader(archive, read)), archive.size)


class _Reader(io.RawIOBase):
    """A blob that can be read as a file. It keeps the last piece, which many small files share."""

    def __init__(self, blob: Blob, read: Read) -> None:
        self._blob, self._read = blob, read
        self._offset, self._start, self._piece = 0, 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._blob.size)[whence]
        return self._offset

    def readinto(self, buffer: Any) -> int:
        if not 0 <= self._offset - self._start < len(self._piece):
            self._start, self._piece = self._offset, piece_of(self._blob, self._read, self._offset)
        chunk = memoryview(self._piece)[self._offset - self._start :][: len(buffer)]
        buffer[: len(chunk)] = chunk
        self._offset += len(chunk)
        return len(chunk)
