"""The fraction of a GPU that each job needs on each of its nodes, if it shares one.

How large a shard is depends on the cluster. So a job's shards are counted only at its home, and
at any other site it needs the same fraction of a GPU.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from peergrid.scenarios.columns import column_or
from peergrid.scenarios.readers.workloads.gpu_shares import GPU_SHARE, MPS_PER_GPU, NODES
from .expanded import ExpandedSite

_KEYS = {"gpu_shards": "shards", "mps": "mps"}  # a node type's, by a job's column


def with_gpu_shares(
    site: ExpandedSite, jobs: pl.DataFrame, sites: Sequence[ExpandedSite], notices: list[str]
) -> pl.DataFrame:
    """Sets `gpu_share` and `gpus`. Shards and MPS stay only if the site has some to count."""
    if not {"gpus", *_KEYS} & set(jobs.columns):
        return jobs
    jobs = jobs.with_columns(gpu_share=GPU_SHARE)
    for column, key in _KEYS.items():
        if column not in jobs.columns:
            continue
        jobs = jobs.with_columns(pl.when(pl.col(column) > 0).then(column))
        each = (pl.col(column) / NODES).ceil()
        wanted = jobs.select(each.drop_nulls().unique()).to_series().to_list()
        own = _per_gpu([site], key)
        sizes = own or _per_gpu(sites, key) or ([MPS_PER_GPU] if key == "mps" else [])
        if wanted and not sizes:
            notices.append(
                f"{site.name}: no site has shards, so a job that asks for some gets a GPU"
            )
        shares = {
            n: n / next((s for s in sizes if s >= n), sizes[-1] if own else n) for n in wanted
        }
        share = each.replace_strict(shares, default=None, return_dtype=pl.Float64)
        jobs = jobs.with_columns(gpu_share=pl.coalesce(share, "gpu_share"))
        jobs = jobs if own and wanted else jobs.drop(column)
    if not jobs["gpu_share"].count():
        return jobs.drop("gpu_share")
    notices += _too_few_cpus(site)
    return jobs.with_columns(gpus=pl.coalesce(pl.col("gpu_share") * NODES, column_or("gpus", None)))


def _per_gpu(sites: Sequence[ExpandedSite], key: str) -> list[int]:
    """The numbers of shards or of MPS that GPUs have at those sites, in rising order."""
    kinds = (kind for site in sites if site.hardware for kind in site.hardware.node_types)
    return sorted({getattr(group, key) for kind in kinds for group in kind.gpu_groups} - {0})


def _too_few_cpus(site: ExpandedSite) -> Iterator[str]:
    with_gpus = [kind for kind in site.table.node_types or () if kind.gpus]
    if with_gpus and all(kind.cpus <= kind.gpu_count for kind in with_gpus):
        yield (
            f"{site.name}: each job takes a CPU, and its nodes have only one for each GPU. "
            "For jobs to share a GPU, give them more cpus"
        )
