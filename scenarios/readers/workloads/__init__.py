"""Logs, job tables and models, each read into the same table of jobs."""
