"""Shortens names for the labels of a chart, so that different names keep different labels."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import takewhile

from peergrid.scenarios.display import short


def shortened(names: Sequence[str], most: int) -> list[str]:
    """Return a label of at most `most` letters for each of these distinct names.

    Names that would look alike keep the part in which they differ. If that is not enough either,
    they are numbered.
    """
    alike = defaultdict(list)
    for name in names:
        alike[short(name, most)].append(name)
    labels = {}
    for label, group in alike.items():
        columns = zip(*group, strict=False)
        shared = len(list(takewhile(lambda letters: len(set(letters)) == 1, columns)))
        for name in group:
            is_clear = len(group) == 1 or len(name) <= most
            labels[name] = label if is_clear else _around(name, shared, most)
    uses = Counter(labels.values())
    for place, name in enumerate(names, 1):
        if uses[labels[name]] > 1:
            labels[name] = f"{short(name, most - len(str(place)) - 2)} #{place}"
    return [labels[name] for name in names]


def _around(name: str, place: int, most: int) -> str:
    """Keep the name's two ends, and the letters from just before this place."""
    head = most // 4
    rest, room = name[max(head, place - 1) :], most - head - 1
    if len(rest) > room:
        rest = f"{rest[: room - head - 1]}…{rest[-head:]}"
    return f"{name[:head]}…{rest}"
