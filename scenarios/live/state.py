"""A live grid's state folder: which sites are in the grid, and how to reach it while it is up.

`grid.json` has the grid's config, and lasts as long as the grid. `running.json` has the address of
the running grid, and `down` deletes that file. Each site's journal is under `sites/`. Only the
folder's owner may enter the folder, since the address includes the grid's secret key.
"""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, TypeVar

from msgspec import DecodeError, Struct, json

from peergrid.peers.journal.private_files import locked, write_private
from peergrid.peers.live.client import Client
from peergrid.peers.live.requests import ADDRESS_FILE, GRID_FILE, Address, Mark, as_file
from peergrid.scenarios.errors import InputError, RunError, unknown

FORMAT = 1
DEFAULT = ".peergrid"
_Stored = TypeVar("_Stored")


class Member(Struct):
    """A site that is in the grid, or once was."""

    name: str
    has_left: bool = False
    # This names the machine that holds the site's journal. It is None until there is a journal.
    host: str | None = None
    # This says how far the site's journal had got at the last `up` or `down`.
    mark: Mark | None = None


class _Versioned(Struct):
    """The one field of `grid.json` that every format has, and that is therefore read first."""

    format: int


class GridConfig(_Versioned):
    """What `grid.json` holds: the grid's scenario, its sites and the start of its clock."""

    source: str
    epoch: int
    version: int  # This number grows with each change of the sites or the scenario.
    members: list[Member]  # The members are in the order of the scenario's sites.
    scenario: dict[str, Any]
    identity: str = ""  # This random name for the grid is drawn at the first `up`.
    # These are the metrics that the protocol declares, with their units. They are stored so that
    # reading the history runs none of the user's code.
    metrics: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    @property
    def present(self) -> list[int]:
        """The sites that have not left."""
        return [site for site, member in enumerate(self.members) if not member.has_left]

    @property
    def clusters(self) -> list[int]:
        """The sites that have a batch system."""
        tables = enumerate(self.scenario["site"])
        return [site for site, table in tables if table.get("backend", "process") != "process"]

    @property
    def marks(self) -> dict[int, Mark]:
        """The mark of each site that has a journal, which says how far the journal had got.

        A site gets an empty mark if none was saved for it, as in an older config.
        """
        return {n: member.mark or Mark() for n, member in enumerate(self.members) if member.host}

    def number(self, name: str) -> int:
        if name not in self.names:
            raise InputError(unknown("site", name, self.names))
        return self.names.index(name)


def is_state(folder: Path) -> bool:
    # Path.is_file would raise an error in a folder that we may not enter.
    return os.path.isfile(folder / GRID_FILE)  # noqa: PTH113


class StateFolder:
    """Reads and writes a state folder. `shown` is its path as the user wrote it, for messages."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.shown, self.path = os.fspath(path), Path(path).expanduser().resolve()

    def config(self) -> GridConfig:
        if not (versioned := self._read(GRID_FILE, _Versioned)):
            raise InputError(
                f"{self.shown}: there is no grid here: run peergrid up, or give --state"
            )
        if versioned.format != FORMAT:
            raise InputError(f"{self.shown}: has format {versioned.format}: upgrade peergrid")
        config = self._read(GRID_FILE, GridConfig)
        assert config
        return config

    def address(self) -> Address | None:
        """Returns the address of the running grid, or None if the grid is down.

        A copy of a state folder counts as down, so that it cannot reach the original grid.
        """
        address = self._read(ADDRESS_FILE, Address)
        if not address:
            return None
        was_copied = Path(address.state).exists() and not self.path.samefile(address.state)
        return None if was_copied else address

    def client(self) -> Client | None:
        return Client(address) if (address := self.address()) else None

    def save(self, content: GridConfig | Address) -> None:
        path = self.path / (GRID_FILE if isinstance(content, GridConfig) else ADDRESS_FILE)
        self.write(path, as_file(content))

    def write(self, path: Path, content: bytes) -> None:
        try:
            write_private(path, content)
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}") from None

    def forget_address(self) -> None:
        (self.path / ADDRESS_FILE).unlink(missing_ok=True)

    def claim(self) -> None:
        """Makes the folder if need be, and closes it to other users.

        Refuses a folder that belongs to another user, or that has files but is not a state folder.
        """
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.path.stat().st_uid != os.geteuid():
                raise InputError(f"--state {self.shown}: it belongs to another user")
            if not is_state(self.path) and any(self.path.iterdir()):
                raise InputError(f"--state {self.shown}: it holds other files: name a new folder")
            self.path.chmod(0o700)
        except FileExistsError:
            raise InputError(f"--state {self.shown}: it is a file: name a folder") from None
        except OSError as error:
            raise InputError(f"--state {self.shown}: {error.strerror}") from None

    def locked(self) -> AbstractContextManager[None]:
        """Returns the lock for commands that add or remove sites, or start or stop the grid."""
        return locked(self.path)

    def _read(self, name: str, kind: type[_Stored]) -> _Stored | None:
        try:
            return json.decode((self.path / name).read_bytes(), type=kind)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise InputError(f"{self.path / name}: cannot be read: {error.strerror}") from None
        except DecodeError as error:
            raise InputError(f"{self.path / name}: is damaged: {error}") from None
