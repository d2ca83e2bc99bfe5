"""The overview of a scenario, which a notebook's cell shows.

It shows the keys as the user gave them. It reads no file and draws no job, and it looks at only the
first few items of any list, so it is quick for a scenario of any size.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from peergrid.scenarios.display import Line, Part, Table
from .in_memory import described

ROWS_SHOWN, ITEMS_SHOWN = 16, 6
_LISTS = {"site": "sites", "fault": "faults"}


def scenario_overview(title: str, document: Mapping[str, Any]) -> Iterator[Part]:
    yield Line(title, is_bold=True)
    if keys := [
        [f"{table}.{key}" if key else table, _show(value)]
        for table, stated in document.items()
        if table not in _LISTS
        for key, value in (stated.items() if isinstance(stated, Mapping) else [("", stated)])
    ]:
        yield Table(["key", "value"], keys, labels=2)
    for kind, plural in _LISTS.items():
        if tables := document.get(kind):
            yield _rows(kind, tables[:ROWS_SHOWN])
            if len(tables) > ROWS_SHOWN:
                yield Line(f"These are the first {ROWS_SHOWN} of {len(tables):,} {plural}.")


def _rows(kind: str, tables: Sequence[Mapping[str, Any]]) -> Table:
    """Return a row for each table, and a column for each key that any of them states."""
    keys = list(dict.fromkeys(key for table in tables for key in table if key != "name"))
    rows = [
        [str(table.get("name") or number), *(_show(table.get(key, "")) for key in keys)]
        for number, table in enumerate(tables, 1)
    ]
    return Table([kind, *keys], rows, labels=len(keys) + 1)


def _show(value: object, depth: int = 0) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, Mapping | list | tuple):
        return described(value)
    if depth > 2:
        return "…"
    if isinstance(value, Mapping):
        items, ends = (f"{key} = {_show(own, depth + 1)}" for key, own in value.items()), "{}"
    else:
        items, ends = (_show(own, depth + 1) for own in value), "[]"
    more = f" and {len(value) - ITEMS_SHOWN:,} more" if len(value) > ITEMS_SHOWN else ""
    text = ", ".join(islice(items, ITEMS_SHOWN)) + more
    return f"{ends[0]}{text}{ends[1]}" if depth else text
