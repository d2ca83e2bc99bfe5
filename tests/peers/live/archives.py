"""Archives from, and as, dictionaries of names and contents."""

from io import BytesIO
from tarfile import TarInfo
from types import SimpleNamespace

from peergrid.peers.live.files.archive import encoded, members_of
from peergrid.peers.live.files.blobs import Blobs, whole
from peergrid.peers.live.requests import pieces_of


def archive_of(files, mode=0o644):
    chunks = []
    for name, content in files.items():
        header = TarInfo(name)
        header.size, header.mode = len(content), mode
        chunks += encoded((header, BytesIO(content)))
    return [whole(b"".join(chunks))]


def files_in(archives, read=None):
    """A folder has None, and a link the text of its target."""
    return {
        header.name: content.read() if content else header.linkname or None
        for header, content in members_of(archives, read)
    }


def opened(output, site_folder):
    """What an executor has packed."""
    blobs = Blobs(site_folder)
    for blob in (blob for blob in output.blobs if blob.name):
        blobs.complete(blob)
    stdout, stderr = (b"".join(pieces_of(log, blobs.read)) for log in output.blobs[:2])
    modes = {one.name: one.mode for one, _ in members_of(output.outputs, blobs.read)}
    outputs = files_in(output.outputs, blobs.read)
    return SimpleNamespace(stdout=stdout, stderr=stderr, outputs=outputs, modes=modes)
