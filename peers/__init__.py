"""The running system: the peers of a grid, and everything that runs them.

A *peer* is a state machine. It is given the time and an event, and it answers by filling an
*outbox* with records to save, commands for its jobs, timers and messages. A *runtime* carries out
the outbox of one peer, a *host* runs the runtimes of one process, and an *engine* runs the hosts.
Peers have no clock, files or sockets, so the same code runs simulated jobs and real ones.

Begin with `handoff.py`, which explains how a job is lent to another site without being lost or run
twice at once. Then read `runtime.py` and `site/`.

    peer.py         what sites and services have in common
    events.py       what goes into a peer
    outbox.py       what comes out of it
    records.py      the facts that it saves
    ports.py        what a runtime needs from the outside world
    event_queue.py  a host's future events
    codec.py        messages as bytes
    network.py      the service that shares out simulated bandwidth
    grid.py         the configuration that every peer knows
    faults.py       faults, and the paths that they leave open
    plan.py         what an engine is given
    outcome.py      what an engine returns, with the estimate of critical_path.py

    site/           the peer that owns and runs jobs
    journal/        saved records in files, and their copies on other nodes
    simulation/     the simulated ports, and hosts that run in virtual time
    ray/            the engines that run hosts as Ray actors
    live/           the ports and processes that run real jobs
"""
