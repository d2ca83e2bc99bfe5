"""Runs a site's jobs on a cluster, as an ordinary user of that cluster's batch system.

The site submits *pilots*: batch jobs that hold nodes and then run the one command that they are
given. The site and its pilots talk only through files in a shared folder, which `pilot.sh` lists. A
pilot is booked for a *need*, which is what a job asks for without its identity.

Begin with `executor.py`. `pilots.py` keeps the pilots queued, `bookings.py` decides what they ask
for, and `staging.py` moves their files. Every call to the cluster is paced by `calls.py` and goes
through `shell.py`. Only `slurm.py` knows Slurm's commands, behind the interface in `dialect.py`.
"""
