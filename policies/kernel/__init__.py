"""The loops of a site's scheduler, which Cython compiles.

`waiting.py` is the queue, and `ranking.py` orders it. `plan.py` tracks what is free over time, as a
`Profile` of slots or a `NodeProfile` of named nodes. `backfill.py` goes through the queue and
starts the jobs that the plan has room for. `forecast.py` predicts a job's wait, which the site bids
with.

Each module is plain Python, and runs as it is where there is no compiler. The `.pxd` file beside it
gives the C types of its fields and methods. Both ways must give the same results, so the code here
keeps two rules: no index is negative, and no number needs more than 64 bits.
"""

NOWHERE = -1  # This is the lane of a job that is not on any nodes. `plan.py` explains lanes.
# These are indexes into a `NodeShare`, and into a step of `NodeSteps`.
CPUS, GPUS, MEMORY, POOLS = 1, 2, 3, 4


def let_signals_in() -> None:
    """Compiled code notices Ctrl-C only when it calls a Python function, such as this one."""
