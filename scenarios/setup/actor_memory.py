"""Checks that the actors fit in this machine's memory, when peergrid starts Ray itself.

An existing Ray cluster that the user joins is not checked. This file is separate from engines.py so
that the commands of a live grid can use it without importing the rest of set-up.
"""

from peergrid.scenarios.errors import InputError


def _total_bytes() -> int:
    import psutil  # An inline run never asks, and starts sooner without it.

    return psutil.virtual_memory().total


def actors_that_fit(bytes_each: int) -> int:
    return _total_bytes() // bytes_each


def check_memory(actors: int, bytes_each: int, remedy: str) -> None:
    """Raise InputError if the actors do not fit. `remedy` tells the user how to have fewer."""
    if actors > actors_that_fit(bytes_each):
        raise InputError(
            f"{actors:,} actors need about {actors * bytes_each / 1e9:,.1f} GB, and this machine "
            f"has {_total_bytes() / 1e9:.1f} GB: {remedy}, "
            "or a cluster with --address"
        )
