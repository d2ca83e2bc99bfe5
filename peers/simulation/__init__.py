"""Peers in virtual time: the simulated ports, the faults, and the hosts that run them.

A *host* runs some of a grid's peers on one event queue. A driver steps all hosts through *windows*
of virtual time, and carries messages between them. The result is the same, to the byte, however the
peers are shared out among hosts. Nothing here uses a real clock, a file or Ray.

Begin with `windows.py`, and then read `host.py` and `runtime.py`.

    windows.py         the driver, and the `inline` engine
    host.py            one host and its step
    runtime.py         a runtime on the simulated ports
    backend.py         the port that runs jobs
    transport.py       the port that carries messages
    journal.py         the port that saves records
    counters.py        what a host reports to its driver
    faulty_runtime.py  a runtime that can be killed, paused, drained or resized
    trace.py           what a host notes about each message, if the run is traced
    traced_runtime.py  a runtime that notes why its peer did not get a message
    node_loss.py       a site that loses its node, and goes on from a copy of its journal
    journal_copies.py  those copies, and the node on which such a site may run
    skew.py            a peer whose clock is wrong
    roles.py           faults that strike whichever site holds a role
    checks.py          when a protocol's own checks are called
    adapters.py        finds a user's code inside a peer, for those two
    stepped.py         a host that a script runs bit by bit
    isolated.py        a faster host for sites that never talk or fail
"""
