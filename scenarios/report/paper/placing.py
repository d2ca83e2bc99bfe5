"""Puts a paper's files in the user's folder, without replacing any that cannot be made again."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.results.folder import check_writable, replacing

RECORD = "provenance.txt"
OPENING = "Figures and tables written by peergrid"
_WRITTEN = "Written here (SHA-256):"
_EARLIER = "Left from an earlier export, and not described above (SHA-256):"


def check_place(folder: Path) -> None:
    try:
        check_writable(folder, ())
    except InputError as error:
        raise InputError(str(error).replace("--out", "--figures", 1)) from None


def place(files: Mapping[str, bytes], about: str, folder: Path) -> list[str]:
    """Write the files, with a record of their digests, and return any earlier files that remain.

    A file is replaced only if that record shows that peergrid wrote it, and it has not changed
    since.
    """
    digests = {name: _digest(content) for name, content in files.items()}
    with replacing(folder, ()) as draft:
        earlier = _listed(folder)
        for name, digest in digests.items():
            path = folder / name
            if path.exists() and _digest_of(path) not in (digest, earlier.get(name)):
                raise _in_the_way(path)
        left = {n: d for n, d in earlier.items() if n not in files and (folder / n).exists()}
        for heading, listed in ((_WRITTEN, digests), (_EARLIER, left)):
            if listed:
                about += f"\n{heading}\n" + "".join(f"{d}  {n}\n" for n, d in listed.items())
        whole = {**files, RECORD: f"{OPENING}\n\n{about}".encode(errors="replace")}
        for name, content in whole.items():
            (draft / name).write_bytes(content)
        for name in whole:
            (draft / name).replace(folder / name)
    return list(left)


def _listed(folder: Path) -> dict[str, str]:
    if not (record := folder / RECORD).exists():
        return {}
    words = record.read_text(encoding="utf-8-sig", errors="replace") if record.is_file() else ""
    if not words.startswith(OPENING):
        raise _in_the_way(record)
    return {name: digest for digest, name in re.findall(r"(?m)^(\w{64})  ([\w-]+\.\w+)$", words)}


def _in_the_way(path: Path) -> InputError:
    return InputError(
        f"--figures {path.parent}: its {path.name} is not as peergrid wrote it, and would be "
        "overwritten: move it, or choose another folder"
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _digest_of(path: Path) -> str:
    return _digest(path.read_bytes()) if path.is_file() else ""
