"""Runs the protocols, queue orders and selectors that users write.

Begin with `api.py`, which has the classes that users extend. `views.py` has the jobs and bids that
their code is shown, `handles.py` has what it may call, and `messages.py` packs what it sends.
`checks.py` has what a protocol's own checks are shown.

The other files are hidden from users. `code.py` carries their code to each peer and guards every
call of it. `adapter.py` fits a user's protocol to `../interface.py`, and `placer.py` makes sure
that a user's protocol cannot leave a job unplaced for ever. `memory.py` has what outlives a
restart.
"""
