"""The engines that run hosts as Ray actors, and the tools for Ray that live grids share.

The `ray` engine steps its hosts through virtual time, and gives the same bytes as the `inline`
engine. Begin with `driver.py`.

    driver.py        the `ray` engine's driver
    remote_host.py   its handle on one host, which replaces an actor that dies
    mesh_driver.py   its side of a run whose actors exchange their messages directly
    pool.py          the actors of a run, with spares, and the other work that they do
    host_actor.py    the `ray` engine's actor
    stepped_host.py  the host inside that actor, and its CPU time
    mesh.py          the actor's side of a direct exchange
    realtime/        the `realtime` engine, whose actors follow the wall clock

    launcher.py    the only place that starts or joins Ray
    placement.py   the cluster's nodes, and which of them an actor goes on
    node_check.py  checks that each node has the same software, which software.py describes
    channel.py     the socket for calls that are too frequent for Ray
    batcher.py     gathers messages for an actor into few calls
    keepers.py     the actors that keep copies of journals
    head_store.py  small values that all nodes see alike
    tasks.py       many independent runs as Ray tasks, for sweeps and calibration

Each new actor pays for all that it imports, so this file imports nothing.
"""

PRIVATE_LABEL = "peergrid-private"  # The one node of a private Ray has this label.
