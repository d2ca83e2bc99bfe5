"""A job's files, on their way between its submitter, its home and its runner.

Begin with `archive.py`, which packs files into one tar archive. `blobs.py` stores archives and logs
at a site. `attempt_folders.py` fills and empties the folder in which an attempt runs, and
`log_files.py` writes the log files that a user names.
"""
