"""A job's files, on their way between its submitter, its home and its runner."""
