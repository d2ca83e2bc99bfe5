"""A site's own scheduler. `scheduler.py` runs the steps, and each step has a file of its own."""
