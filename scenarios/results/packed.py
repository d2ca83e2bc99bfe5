"""Packs a value that holds large tables, so that it passes cheaply between processes.

polars pickles a table slowly, and without compression. The process that receives such a value must
then copy and unpack all of it, even if it never looks at it.
"""

import pickle
from io import BytesIO
from typing import Any, Generic, TypeVar

import cloudpickle
import polars as pl

T = TypeVar("T")


class Packed(Generic[T]):
    def __init__(self, value: T) -> None:
        _Pickler(file := BytesIO()).dump(value)
        self._pickled = file.getvalue()

    def unpack(self) -> T:
        value: T = pickle.loads(self._pickled)
        return value


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        if not isinstance(value, pl.DataFrame):
            return super().reducer_override(value)
        return pl.read_ipc, (value.write_ipc(None, compression="lz4").getvalue(),)
