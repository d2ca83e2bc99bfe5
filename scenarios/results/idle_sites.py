"""Warns of sites that have no jobs of their own, since their idle CPUs inflate any gain.

This file is separate from trust.py so that the command line can import it without polars.
"""

from typing import Any

from peergrid.scenarios.errors import some


def sites_without_jobs(summary: dict[str, Any]) -> str:
    """Return a warning that names the sites without jobs, or "" if every site has jobs."""
    if not (names := [name for name, site in summary["sites"].items() if not site["jobs"]]):
        return ""
    words = f"There are no jobs from {some(names)}, so whatever is lent there is otherwise idle."
    if outside := summary["skipped"].get("outside_span"):
        words += f" workload.from and workload.until leave out {outside:,} jobs of the logs."
    return words
