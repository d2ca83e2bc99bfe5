"""Runs a site's jobs as processes on its own node.

Begin with `processes.py`, the executor, which is part of the site's process. It tells a second
process, `watchdog.py`, what to run. That starts each command through `spawning.py`, and relies on
`kernel.py` in case it fails itself. `process_tags.py` finds processes that have left their group,
and `environment.py` has the variables that jobs get.
"""
