"""Reads a cluster's hardware and scheduler settings from its batch system's own files.

Begin with `formats.read_hardware`. `slurm_conf`, `slurm_config` and `listings` put what the files
state into an `Inventory`, without interpreting it. `slurm_nodes` and `slurm_scheduler` interpret
it, and `ignored` lists what they leave out. The result is a `hardware.Hardware`.

`slurm_tables` reads what sacctmgr and sshare print. From those tables, `slurm_accounts` makes
scheduler keys, and `slurm_history` makes the node events and reservations of a `Database`.
"""
