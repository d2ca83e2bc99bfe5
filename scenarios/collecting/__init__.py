"""Asks a Slurm cluster for its jobs and settings, and writes a folder that `run` takes as a site.

Begin with `collect.py`. It calls Slurm through `login_node.py`, for the `jobs.py` and for the other
`listings.py`. `gaps.py` says what is missing and what that costs. `anonymize.py` replaces names by
those of `pseudonyms.py`. All this happens in memory, and only then does `folder.py` write anything.
"""
