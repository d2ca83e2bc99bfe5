"""The user's side of a live grid: its state folder, its commands and its history.

Begin with `grid.py`, which has a method for each command. `state.py` reads the state folder, and
`connection.py` reaches the sites. The other modules each carry out some of the commands:

- `lifecycle.py` starts and stops sites, which `layout.py` and `clusters.py` describe.
- `submission.py` prepares a job, with the help of `command_files.py` and `sbatch_lines.py`.
- `status.py` and `job_changes.py` show and change the jobs that `selection.py` picks.
- `outputs.py` gets jobs' logs and files, and `history.py` turns the sites' records into the
  `Result` from which reports are made.
- `executor.py` runs Python calls as jobs.

Commands must start quickly. So `layout.py`, `clusters.py` and `history.py`, which load the
simulator's libraries, are imported only where they are needed.
"""
