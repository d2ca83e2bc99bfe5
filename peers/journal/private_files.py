"""Makes private files and folders, and takes file locks.

Only their owner can read the files and folders, and they survive a loss of power.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

LOCK = "lock"  # the name of the lock file beside a journal


def make_private(folder: Path) -> None:
    """Makes a folder and any missing parents. One that exists keeps its permissions."""
    for missing in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        missing.mkdir(mode=0o700, exist_ok=True)
        sync_to_disk(missing.parent)


def write_private(path: Path, content: bytes) -> None:
    """Replaces a file at once, so a reader sees the old content or the new, and never a part."""
    make_private(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            draft.chmod(0o600)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_to_disk(path.parent)


def sync_to_disk(path: Path) -> None:
    """Makes a file's content, or a new name in a folder, outlive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def lock(path: Path, wait: bool = False) -> int | None:
    """Locks a file or a folder, and returns a descriptor, or None if another has the lock.

    The lock lasts until the descriptor is closed or this process dies. On a network file system,
    other machines see the lock of a file, but not that of a folder.
    """
    import fcntl  # Not every system has this module, and a simulation does not need it.

    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def locked(path: Path) -> Iterator[None]:
    descriptor = lock(path, wait=True)
    assert descriptor is not None
    try:
        yield
    finally:
        os.close(descriptor)
