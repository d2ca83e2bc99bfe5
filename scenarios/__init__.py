"""Takes a scenario from its files to its report. The command line, `cli`, calls this package.

The stages are `spec` and `readers`, which read the input, and then `setup`, running.py, `results`
and `report`. `experiments` makes many runs of a scenario, and `live` runs real jobs.
`collecting` gets the input from a Slurm cluster. actors.py holds the Ray actors of a run, and
summing_up.py has them make the results of a large one.
"""
