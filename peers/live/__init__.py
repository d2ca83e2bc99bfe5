"""The nodes' side of a live grid: peers on the wall clock, which run real commands.

Begin with `requests.py`, which has the types that commands and sites exchange, and then read
`site/peer.py`. The user's side, `scenarios/live/`, imports only `requests.py` and `client.py`.

- `site/` has one peer, with its journal and the jobs that wait in it.
- `process/` runs a site's jobs on its own node, and `slurm/` runs them on a cluster.
- `files/` moves jobs' inputs, outputs and logs.
- `grid/` has the processes on Ray, and the calls between them.
- `host.py` steps a peer on the wall clock, which `system_clocks.py` reads.
"""
