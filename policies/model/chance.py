"""Randomness that is the same in every process, whatever PYTHONHASHSEED is."""

from hashlib import blake2b


def digest(*key: int | str) -> int:
    """A 64-bit number that depends only on the key."""
    return int.from_bytes(blake2b(repr(key).encode(), digest_size=8).digest())


def fraction(*key: int | str) -> float:
    """A number in [0, 1) that depends only on the key."""
    return (digest(*key) >> 11) / 2**53
