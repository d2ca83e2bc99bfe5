"""A site's own scheduler, which decides when the jobs at that site start.

Begin with `scheduler.py`, which lists what a site may ask. `local.py` is the scheduler itself, and
`rules.py` has its settings. `delegated.py` takes its place at a site that is someone else's
cluster. The other files are the steps that `local.py` puts around the loops of `policies/kernel/`.
"""
