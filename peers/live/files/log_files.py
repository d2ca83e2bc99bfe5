"""Writes the files that `--stdout` and `--stderr` name, on the machine where a job was submitted.

Their names are patterns such as `slurm-%j.out`, which are filled in as sbatch would do it.
"""

import os
import re
from pathlib import Path
from socket import gethostname

from peergrid.peers.live.requests import PIECE_BYTES, STREAMS, LogFiles

NODE = "node"  # If an attempt ran on a cluster, this file in its folder names the node.
NO_TASK = 4294967294  # Slurm puts this for %a outside an array.
WIDEST = 10  # As in Slurm, a number is padded to at most this many digits.

Symbols = dict[str, int | str]


def symbols_of(job: int, array: int | None, task: int | None, name: str, user: str) -> Symbols:
    """Returns the value of each letter in sbatch's patterns, except %N, which is the job's node."""
    task = NO_TASK if task is None else task
    numbers: Symbols = {
        "j": job,
        "J": job,
        "A": array or job,
        "a": task,
        "b": task % 10,
        "n": 0,
        "t": 0,
    }
    return numbers | {"s": "batch", "u": user, "x": name, "%": "%"}


def paths_of(files: LogFiles, node: str) -> dict[str, bytes]:
    """Returns the path of each stream's file, with its pattern filled in."""
    symbols = {**files.symbols, "N": node.partition(".")[0]}

    def replace(found: re.Match[str]) -> str:
        value = symbols.get(found[2], found[0])
        return f"{value:0{min(int(found[1] or 1), WIDEST)}}" if isinstance(value, int) else value

    def path(pattern: str) -> bytes:
        is_literal = "\\" in pattern
        name = pattern.replace("\\", "") if is_literal else re.sub(r"%(\d*)(.)", replace, pattern)
        return bytes(Path(os.fsdecode(files.folder), name))

    patterns = zip(STREAMS, (files.stdout, files.stderr), strict=True)
    return {stream: path(os.fsdecode(pattern)) for stream, pattern in patterns if pattern}


def write(path: bytes, chunk: bytes, is_first: bool = False) -> None:
    """Appends to a log file, or replaces it if `is_first`.

    The first call for a file should pass an empty chunk. That makes any missing folders, as Slurm
    does.
    """
    file = Path(os.fsdecode(path))
    if not chunk:
        file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb" if is_first else "ab") as opened:
        opened.write(chunk)


def deliver(files: LogFiles, folder: Path) -> list[str]:
    """Writes the whole logs of an attempt that could not write them as it ran.

    Returns a remark for the user about each file that could not be written.
    """
    remarks, begun, told = [], set[bytes](), folder / NODE
    node = os.fsdecode(told.read_bytes()).strip() if told.exists() else gethostname()
    for stream, path in paths_of(files, node).items():
        try:
            _write_on(files.host, path, b"", not (files.append or path in begun))
            begun.add(path)
            if (folder / stream).exists():
                with (folder / stream).open("rb") as log:
                    while piece := log.read(PIECE_BYTES):
                        _write_on(files.host, path, piece, False)
        except OSError as error:
            remarks.append(unwritten(path, error))
    return remarks


def unwritten(path: bytes, error: OSError) -> str:
    return f"cannot write {path.decode(errors='replace')}: {error.strerror}"


def _write_on(host: str, path: bytes, chunk: bytes, is_first: bool) -> None:
    if host == gethostname():
        write(path, chunk, is_first)
        return
    # The watchdog imports this module, and must not load Ray.
    from peergrid.peers.ray.placement import call_on_host

    call_on_host(host, write, path, chunk, is_first)
