"""Tables that wait on disk, in a file with no name, which goes however the process ends."""

import os
import weakref
from collections.abc import Iterator, Sequence
from io import BytesIO
from tempfile import TemporaryFile, gettempdir

import polars as pl
from polars.io.plugins import register_io_source

from peergrid.scenarios.errors import RunError

Extent = tuple[int, int]  # a table's length in the file, and its offset


class Spool:
    def __init__(self) -> None:
        self._size = 0
        try:
            with TemporaryFile(prefix="peergrid-") as file:
                self._descriptor = os.dup(file.fileno())
        except OSError as error:
            raise _no_room(error) from None
        weakref.finalize(self, os.close, self._descriptor)

    def add(self, table: pl.DataFrame) -> Extent:
        table.write_ipc(packed := BytesIO(), compression="lz4")
        try:
            with open(self._descriptor, "ab", closefd=False) as file:
                length = file.write(packed.getbuffer())
        except OSError as error:
            raise _no_room(error, f" in {gettempdir()}") from None
        self._size += length
        return length, self._size - length

    def scan(self, extents: Sequence[Extent], schema: pl.Schema) -> pl.LazyFrame:
        """Those tables as one. Each query reads them anew, one at a time."""

        def tables(
            columns: list[str] | None, wanted: pl.Expr | None, rows: int | None, _: int | None
        ) -> Iterator[pl.DataFrame]:
            for extent in extents:
                table = pl.read_ipc(os.pread(self._descriptor, *extent), columns=columns)
                if rows is not None:
                    table, rows = table.head(rows), rows - len(table)
                yield table if wanted is None else table.filter(wanted)
                if rows is not None and rows <= 0:
                    return

        return register_io_source(tables, schema=schema)


def _no_room(error: OSError, where: str = "") -> RunError:
    return RunError(
        f"cannot keep this long run's history{where}: {error.strerror}. "
        "Make room, or set TMPDIR to a folder on another disk"
    )
