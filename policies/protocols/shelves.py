"""Sorted lists by key, of which a hub's indexes are made. No list is ever empty."""

from bisect import bisect_left, insort
from typing import Any, TypeVar

Key = TypeVar("Key")


class Shelves(dict[Key, list[Any]]):
    def add(self, key: Key, item: object) -> None:
        insort(self.setdefault(key, []), item)

    def remove(self, key: Key, item: Any) -> None:
        shelf = self[key]
        del shelf[bisect_left(shelf, item)]
        if not shelf:
            del self[key]
