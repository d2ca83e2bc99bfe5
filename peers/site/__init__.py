"""The site: the peer that accepts jobs and runs them.

A site plays two parts in the hand-off, which `peers/handoff.py` explains. It is the *home* of the
jobs that are submitted to it, and the *runner* of the attempts that are awarded to it. Its protocol
chooses where jobs go, and its scheduler chooses when they start. Both of those are in `policies/`.

Begin with `state.py`, and then read `home.py` and `runner.py`.

    state.py         the stages of jobs and attempts, and the records that change them
    home.py          owns each job from its acceptance to its one outcome
    runner.py        takes each attempt through the local scheduler
    site.py          joins the parts, routes events to them, and recovers after a restart
    leases.py        the runner's requests for grants, and home's wait for them
    dependencies.py  jobs that wait for other jobs, for a time, or for a user's release
    staging.py       the disk space and the file transfers of attempts
    placeholders.py  places in the queue for jobs that have not been awarded yet
"""
