"""Asks a Slurm cluster for its jobs and settings, and writes a folder that `run` takes as a site.

Begin with `collect.py`. `jobs.py` gets the jobs and `listings.py` gets everything else, and both
call Slurm through `login_node.py`. `gaps.py` says what is missing, and how that affects the
results. `anonymize.py` replaces real names with those that `pseudonyms.py` makes. All this happens
in memory, and only then does `folder.py` write anything.
"""
