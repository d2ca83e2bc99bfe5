"""Reads a cluster's hardware and scheduler settings from its batch system's own files.

Begin with `formats.read_hardware`. `slurm_conf` and `listings` put what the files state into an
`Inventory`, without interpreting it. `slurm_nodes` and `slurm_scheduler` interpret the inventory,
and `ignored` lists what they leave out. The result is a `hardware.Hardware`.
"""
