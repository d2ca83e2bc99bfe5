"""One live peer, with its clock, its journal and its backend. Nothing here needs Ray.

Begin with `peer.py`, and then follow a job. `submission.py` accepts it, and `store.py` saves it in
the tables of `job_table.py` and `payload_table.py`. `intake.py` gives it to the peer when its turn
is near, and `backend.py` has an executor run it. `recovery.py` finds a sound journal when a site
starts, and `presence.py` notices when a site has been asleep.
"""
