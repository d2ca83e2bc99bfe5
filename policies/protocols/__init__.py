"""Protocols: how a home finds a site for each of its jobs. `interface.py` is the place to start."""
