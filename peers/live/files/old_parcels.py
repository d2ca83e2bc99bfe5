"""Reads parcels, also those that earlier releases wrote, which held each file by itself.

Such a parcel stays in its journal as it is, so a grid that is down can be read too.
"""

import os
import time
from io import BytesIO
from tarfile import DIRTYPE, TarInfo
from typing import Any, TypeVar

from msgspec import ValidationError, convert, msgpack, to_builtins

from peergrid.peers.live.requests import STREAMS, Blob, Invocation, Output
from .archive import encoded
from .blobs import whole

Parcel = TypeVar("Parcel", Invocation, Output)


def decode(body: bytes, kind: type[Parcel]) -> Parcel:
    try:
        return msgpack.decode(body, type=kind)
    except ValidationError:
        old = msgpack.decode(body)
    files = "inputs" if kind is Invocation else "outputs"
    new = {name: whole(old[name]) for name in STREAMS if kind is Output}
    blobs = to_builtins(new | {files: _archives(old[files])}, builtin_types=[bytes])
    return convert(old | blobs, kind)


def _archives(files: list[dict[str, Any]]) -> list[Blob]:
    """A large file stays where it is, as the rest of an archive whose head is its header."""
    small, large = list[bytes](), []
    for file in files:
        header, content = TarInfo(os.fsdecode(file["name"])), file["content"]
        header.size, header.mtime = file.get("size", len(content or b"")), int(time.time())
        header.mode = 0o755 if file.get("is_executable") else 0o644
        if "large" in file:
            head = next(encoded((header, None)))
            large.append(Blob(len(head) + header.size, head, os.fsdecode(file["large"])))
        else:
            header.type = DIRTYPE if content is None else header.type
            small += encoded((header, BytesIO(content or b"")))
    return [whole(b"".join(small))] * bool(small) + large
