"""Expands and folds lists of hosts in Slurm's short form, such as `n[01-40],login`.

Expanding and folding both keep the order of the names, since a scheduler tries nodes in the order
in which they are listed.
"""

import re
from collections.abc import Iterable
from itertools import groupby, product
from math import prod

from peergrid.scenarios.spec.hardware import MAX_NODES

MAX_NAME_LENGTH = 255
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_PATTERN = re.compile(r"(?:[^\s,\[\]]++|\[[^\[\]]*+\])++")
_RANGE = re.compile(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18}+)([^0-9]*+)")


def expand(text: str) -> list[str]:
    """Returns every name in the list, with any repeats. Raises ValueError if it is malformed."""
    if re.search(r"[\[\]]", _BRACKETS.sub("", text)):
        raise ValueError(f"{_short(text)} has a bracket without its pair: write like n[01-40]")
    names: list[str] = []
    for pattern in _PATTERN.findall(text):
        pieces = _BRACKETS.split(pattern)
        brackets = [[_range(part, pattern) for part in inner.split(",")] for inner in pieces[1::2]]
        count = prod(sum(len(numbers) for numbers, _ in ranges) for ranges in brackets)
        if len(names) + count > MAX_NODES:
            raise ValueError(f"{_short(text)} is over the limit of {MAX_NODES:,} nodes")
        digits = sum(max(width for _, width in ranges) for ranges in brackets)
        if sum(map(len, pieces[::2])) + digits > MAX_NAME_LENGTH:
            raise ValueError(f"{_short(pattern)} is over {MAX_NAME_LENGTH} characters for a name")
        choices = [[piece] for piece in pieces]
        choices[1::2] = [
            [str(number).zfill(width) for numbers, width in ranges for number in numbers]
            for ranges in brackets
        ]
        names.extend(map("".join, product(*choices)))
    return names


def fold(names: Iterable[str]) -> str:
    """Returns a text that expands to these names. It is shortest if they are in `natural` order."""
    patterns = []
    for (before, after), group in groupby(map(_parts, names), lambda parts: parts[::2]):
        numbers = [number for _, number, _ in group]
        if len(numbers) > 1 and numbers[0]:
            patterns.append(f"{before}[{_ranges(numbers)}]{after}")
        else:
            patterns += [before + number + after for number in numbers]
    return ",".join(patterns)


def natural(name: str) -> list[str]:
    """Returns a key that sorts n2 before n10."""
    pieces = re.split(r"([0-9]+)", name)
    pieces[1::2] = [number.zfill(20) for number in pieces[1::2]]
    return [*pieces, "", name]


def _range(part: str, pattern: str) -> tuple[range, int]:
    """Returns the numbers of a range such as `01-40`, and the width that they are padded to."""
    if not (match := _RANGE.fullmatch(part)):
        raise ValueError(f"{_short(pattern)} has {_short(part)}, which is no number or range")
    first, last = match[1], match[2] or match[1]
    if int(last) < int(first):
        raise ValueError(f"{_short(pattern)} has the range {part}, which runs backwards")
    return range(int(first), int(last) + 1), len(first)


def _parts(name: str) -> tuple[str, str, str]:
    """Splits a name into the text before its last number, that number, and the text after it."""
    match = _LAST_NUMBER.fullmatch(name)
    return (match[1], match[2], match[3]) if match else (name, "", "")


def _ranges(numbers: list[str]) -> str:
    spans = [[numbers[0], numbers[0]]]
    for number in numbers[1:]:
        first, last = spans[-1]
        if number == str(int(last) + 1).zfill(len(first)):
            spans[-1][1] = number
        else:
            spans.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in spans)


def _short(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
