"""The loops of a site's scheduler, which Cython compiles.

`waiting.py` is the queue, and `ranking.py` orders it. `plan.py` is what is free over time, as a
`Profile` of slots or a `NodeProfile` of named nodes. `backfill.py` makes a pass over the two, and
`forecast.py` makes a bid.

Each module is plain Python, and runs as it is where there is no compiler. The `.pxd` file beside it
gives the C types of its fields and methods. Both ways must give the same results, so the code here
keeps two rules: no index is negative, and no number needs more than 64 bits.
"""

NOWHERE = -1  # It stands for no lane.
CPUS, GPUS, MEMORY, POOLS = 1, 2, 3, 4  # These are places in a node's share, and in its steps.


def let_signals_in() -> None:
    """Compiled code notices Ctrl-C only when it calls a Python function, such as this one."""
