"""The two files by which commands find a grid. Every node has them, so commands work on any."""

from contextlib import suppress
from pathlib import Path
from socket import gethostname

from msgspec import DecodeError, Struct, json

from peergrid.peers.journal.private_files import write_private
from peergrid.peers.live.requests import ADDRESS_FILE, GRID_FILE, Address, as_file
from peergrid.peers.simulation.outcome import EngineError
from .run import Run


class Conflict(EngineError):
    """A node's state folder is not this run's to use."""


class _Edition(Struct):
    version: int
    identity: str = ""


def adopt(address: Address, grid_json: bytes) -> None:
    """Write them on this node, in place of an earlier run's."""
    folder, ours = Path(address.state), json.decode(grid_json, type=_Edition)
    where = f"{folder} on {gethostname()}"
    with suppress(FileNotFoundError, DecodeError):
        found = json.decode((folder / GRID_FILE).read_bytes(), type=_Edition)
        if found.identity != ours.identity:
            raise Conflict(f"{where} holds another grid: remove it there, or give another --state")
        if found.version > ours.version:
            raise Conflict(f"{where} has a later list of sites: run peergrid up there")
    with suppress(FileNotFoundError, DecodeError):
        earlier = json.decode((folder / ADDRESS_FILE).read_bytes(), type=Address)
        if earlier.run != address.run:
            if Run(earlier).is_answered():
                raise Conflict(f"{where} is up already: run peergrid down there")
            Run(earlier).clean_up()
    for name, content in ((GRID_FILE, grid_json), (ADDRESS_FILE, as_file(address))):
        if not ((folder / name).exists() and (folder / name).read_bytes() == content):
            write_private(folder / name, content)
    folder.chmod(0o700)


def forget_address(address: Address) -> None:
    """Unless the file is another run's."""
    path = Path(address.state, ADDRESS_FILE)
    with suppress(OSError, DecodeError):
        if json.decode(path.read_bytes(), type=Address).run == address.run:
            path.unlink()
