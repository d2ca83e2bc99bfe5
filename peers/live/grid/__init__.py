"""The processes of a live grid on Ray, and the calls between them.

Follow a command. `run.py` starts the grid through `starter.py`, and reaches it with the calls of
`calls.py`. These go to `gateway.py`, which passes them on to a site in `actor.py`. Sites call each
other through `links.py`. `supervisor.py` keeps every actor on a living node, and `guard.py`
restarts a private Ray.
"""
