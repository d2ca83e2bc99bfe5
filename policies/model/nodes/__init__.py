"""Sites whose nodes have names: what they have, and where a job could fit.

`cluster.py` describes the nodes. `demand.py` says what a request would take of each type of node.
`fit.py` chooses the request's partition, and cuts the request into *units*, which are equal parts
that must each lie on one node. What is free at which time is planned in `policies/kernel/`.
"""
