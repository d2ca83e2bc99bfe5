"""Readers of users' files: workloads, hardware, series, failures, topologies and agreements.

- `workloads` reads logs and job tables, and draws jobs from models.
- `hardware` reads slurm.conf and listings of nodes.
- `inference` works out a cluster's hardware from its log, where no file states it.
- `series`, `fault_trace`, `topology_file` and `ws_agreement` each read one kind of file.

The other modules are helpers for these readers. `files` turns bytes into text, `tables` turns text
into rows, and `cells`, `dates`, `local_time` and `host_names` read the values in the rows. `frames`
turns a frame of polars or pandas into a file's bytes.

An untidy file, such as one that a spreadsheet has saved, must give the same result as a clean file.
Where a file could mean two things, the reader raises an InputError that names the place, the cause
and the fix.
"""
