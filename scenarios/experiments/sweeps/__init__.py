"""Sweeps: many runs of one scenario, compared with each other.

Begin at sweep.py, which plans the runs and does them. In the order in which a sweep uses them:

- variants.py makes a variant of the scenario for each combination of the varied values.
- windows.py cuts logs into spans of time. A seed does not vary a log, so these give the repeats.
- trial.py does one run, and saves it so that a sweep can resume.
- comparison.py makes the rows of sweep.csv.
- summary.py makes the tables, warnings and conclusion that the user reads.

api.py puts these together as `peergrid.sweep`, as the command line does for `peergrid sweep`.
"""
