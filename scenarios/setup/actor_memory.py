"""Checks that the actors fit in this machine's memory, when peergrid starts Ray itself.

An existing Ray cluster that the user joins is not checked. This file is separate from engines.py so
that the commands of a live grid can use it without importing the rest of set-up.
"""

import psutil

from peergrid.scenarios.errors import InputError


def actors_that_fit(bytes_each: int) -> int:
    return psutil.virtual_memory().total // bytes_each


def check_memory(actors: int, bytes_each: int, remedy: str) -> None:
    """Raise InputError if the actors do not fit. `remedy` tells the user how to have fewer."""
    if actors > actors_that_fit(bytes_each):
        raise InputError(
            f"{actors:,} actors need about {actors * bytes_each / 1e9:,.1f} GB, and this machine "
            f"has {psutil.virtual_memory().total / 1e9:.1f} GB: {remedy}, "
            "or a cluster with --address"
        )
