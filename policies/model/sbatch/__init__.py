"""What the options of Slurm's `sbatch` ask for, and at which sites of a live grid they apply.

Begin with `options.py`, which lists and parses the options. `naming.py` translates the names in
them from one cluster to another. `variables.py` has the variables that Slurm gives a job.
"""
