"""Expressions for jobs that share GPUs, over any table of jobs."""

import polars as pl

from peergrid.scenarios.columns import column_or

MPS_PER_GPU = 100  # where nothing else is known, MPS counts in percent
NODES = column_or("nodes", 1).clip(1)  # a job that shares GPUs has a part of one on each
_GPUS = column_or("gpus", 0)
# A fraction in `gpus` alone is the default of a scenario, which no reader has seen.
GPU_SHARE = pl.coalesce("^gpu_share$", pl.when(_GPUS > 0, _GPUS < 1).then(_GPUS / NODES))
