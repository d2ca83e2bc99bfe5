"""Chaos runs: random grids under random faults, in which every guarantee must still hold.

A seed decides the whole run, so any failure can be repeated. Begin at trial.py, which builds a
seed's scenario, runs it and judges it.

- draw.py draws the grid and its jobs, and faults.py draws what goes wrong.
- watch.py stops a run that would never end.
- shrink.py makes a failing scenario small.
"""
