"""What the options of Slurm's `sbatch` ask for, and at which sites of a live grid they hold."""
