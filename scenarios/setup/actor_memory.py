"""Whether a private Ray's actors fit in this machine's memory. A cluster's size is its owner's."""

import psutil

from peergrid.scenarios.errors import InputError


def actors_that_fit(bytes_each: int) -> int:
    return psutil.virtual_memory().total // bytes_each


def check_memory(actors: int, bytes_each: int, remedy: str) -> None:
    if actors > actors_that_fit(bytes_each):
        raise InputError(
            f"{actors:,} actors need about {actors * bytes_each / 1e9:,.1f} GB, and this machine "
            f"has {psutil.virtual_memory().total / 1e9:.1f} GB: {remedy}, "
            "or a cluster with --address"
        )
