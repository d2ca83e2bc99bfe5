"""The base of everything that peers send each other."""

import re

from msgspec import Struct


def _snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Message(Struct, frozen=True, array_like=True, gc=False, tag=_snake_case):
    """On the wire, an array: the class's name in snake case, then its fields."""
