"""Sites whose nodes have names: what they have, and where a job could fit.

`cluster.py` describes the nodes. `demand.py` says what a request would take of each type, and
`fit.py` chooses its partition and cuts it into units. What is free at which time is planned in
`policies/kernel/`.
"""
