"""Turns Python's values into those of a scenario's document.

The result shares nothing that can change with the caller's value, except a class or a function.
pandas and networkx are never imported to recognize a value: whoever has one has imported them.
"""

import os
import sys
from collections.abc import Iterable, Mapping, Set
from datetime import date, timedelta, tzinfo
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from peergrid.scenarios.errors import InputError, cause_of
from peergrid.scenarios.readers import frames
from .energy import SERIES_KEYS
from .in_memory import MemoryCode, MemoryFile, saved_name
from .own import GROUPS

# For these keys, a frame stands for a list of tables, with a row for each.
_LISTS = (
    *("site", "fault", "node_types", "partitions", "add_nodes", "holds"),
    *("queues", "reservations", "qos", "accounts", "users"),
)
_TABLE_FILES = ("workload", "trace", *SERIES_KEYS)
_MOST_ITEMS = 10**6  # An iterator may never end.
_KEPT = (bool, int, float, date, Enum, BaseModel, MemoryCode, MemoryFile)


def is_graph(value: object) -> bool:
    return "networkx" in sys.modules and isinstance(value, sys.modules["networkx"].Graph)


class Converter:
    """Converts the values of one call. A frame that is given twice is converted once."""

    def __init__(self, source: str) -> None:
        self._source = source
        # Each frame is kept beside its file, so that no other object can take its id.
        self._files: dict[tuple[int, bool], tuple[object, MemoryFile]] = {}

    def plain(self, value: Any, key: str = "") -> Any:
        """Converts the value of a dotted key, or a whole document."""
        if value is None and key == "topology":
            return {}
        if value is None or type(value) in (str, int, float, bool):
            return value
        parts = key.split(".")
        if is_graph(value) or frames.is_frame(value) or frames.is_series(value, parts):
            return self._frame_or_graph(value, key)
        if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
            return self.plain(_of_numpy(np.asarray(value)[()]), key)
        if isinstance(value, _KEPT):
            return value
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, str | tzinfo):
            return str(value)
        if isinstance(value, timedelta):
            return f"{value.total_seconds():f}".rstrip("0").rstrip(".") + "s"
        if isinstance(value, Decimal | Fraction):
            return float(value)
        if parts[-1] in GROUPS and not (_is_a_param(key) or isinstance(value, dict | list)):
            return self._code(value, key)
        if isinstance(value, Mapping) and not isinstance(value, Set):  # A graph's edges are both.
            names = (str(self.plain(name, key)) for name in value)
            pairs = zip(names, value.values(), strict=True)
            return {name: self.plain(inner, f"{key}.{name}".lstrip(".")) for name, inner in pairs}
        if isinstance(value, Iterable) and not isinstance(value, type | bytes):
            return self._list(value, key)
        try:
            return to_jsonable_python(value)
        except (PydanticSerializationError, ValueError, TypeError):
            kind = "class" if isinstance(value, type) else type(value).__name__
            cause = f"a scenario cannot hold a {kind} here: give a number, a text, a list or a dict"
            raise self._error(key, cause) from None

    def file(self, value: Any, key: str) -> MemoryFile:
        """Returns a frame or a graph as a file."""
        is_series = key.rpartition(".")[2] in SERIES_KEYS
        if (mark := (id(value), is_series)) not in self._files:
            try:
                file = _graph_file(value) if is_graph(value) else _frame_file(value, is_series)
            except (pl.exceptions.PolarsError, ValueError, TypeError) as error:
                raise self._error(key, f"cannot be read: {cause_of(error)}") from None
            self._files[mark] = value, file
        return self._files[mark][1].under(key)

    def _frame_or_graph(self, value: Any, key: str) -> Any:
        owner = key.removesuffix(".file")
        last = owner.rpartition(".")[2]
        if is_graph(value):
            if owner != "topology":
                raise self._error(key, "a graph goes under topology, or under topology.file")
            file = self.file(value, owner)
            return {"file": file} if key == owner else file
        if last in _LISTS or key == "topology.edges":
            table = pl.read_parquet(self.file(value, key).data)
            if last == "edges":
                return self.plain(table.rows(), key)
            rows = table.iter_rows(named=True)
            return self.plain([{k: v for k, v in r.items() if v is not None} for r in rows], key)
        if last not in _TABLE_FILES or _is_a_param(key):
            raise self._error(
                key,
                "takes no frame. Give one where a table's file would go, as in "
                '"workload": frame, or "workload": {"file": frame, "split": "cluster"}',
            )
        return self.file(value, owner)

    def _code(self, value: Any, key: str) -> MemoryCode:
        kind = type(value).__name__
        if key.endswith("policy") and not isinstance(value, type):
            raise self._error(key, f"a protocol is a class or a name, not a {kind} object")
        if not callable(value):
            raise self._error(key, f"should be a function or a name, not a {kind} object")
        return MemoryCode.of(value)

    def _list(self, values: Iterable[Any], key: str) -> list[Any]:
        items = []
        is_unordered = isinstance(values, set | frozenset)
        for number, item in enumerate(sorted(values, key=str) if is_unordered else values, 1):
            if number > _MOST_ITEMS and not isinstance(values, list | tuple):
                raise self._error(key, f"is over the limit of {_MOST_ITEMS:,} items")
            name = item.get("name", number) if isinstance(item, Mapping) else number
            items.append(self.plain(item, f"{key}.{name}"))
        return items

    def _error(self, key: str, cause: str) -> InputError:
        return InputError(": ".join(filter(None, (self._source, key, cause))))


def _is_a_param(key: str) -> bool:
    return key.startswith("grid.params.")


def _of_numpy(value: Any) -> object:
    if isinstance(value, np.datetime64 | np.timedelta64):  # Nanoseconds would come out as an int.
        return "NaT" if np.isnat(value) else value.astype(f"{value.dtype.kind}8[us]").item()
    if isinstance(value, np.floating):  # Through text, a 32-bit 0.1 stays 0.1.
        return float(str(value))
    return value.item() if isinstance(value, np.generic) else value


def _frame_file(frame: Any, is_series: bool) -> MemoryFile:
    data, rows = frames.as_parquet(frame, is_series)
    about = f"frame of {rows:,} row{'s' * (rows != 1)}"
    return MemoryFile.of("frame", data, saved_name("frame", data, ".parquet"), about)


def _graph_file(graph: Any) -> MemoryFile:
    from peergrid.scenarios.readers.topology_file import as_graphml

    data = as_graphml(graph)
    edges = graph.number_of_edges()
    about = str(graph.name) or f"graph of {edges:,} edge{'s' * (edges != 1)}"
    return MemoryFile.of("graph", data, saved_name("graph", data, ".graphml"), about)
