"""Reads logs and job tables, and draws jobs from models. All give the same table of jobs.

Begin with `formats.read_log`, which picks the reader for a file, and with `log`, which says what a
reader returns. Each format has a module: `swf`, `batsim`, `wfformat`, `sacct`, `pbs`, `lsf`,
`grid_engine` and `job_table`. `headings` and `table_columns` are helpers of `job_table`.
"""
