"""How the sites of a grid are connected. Nothing here knows of jobs or peers.

Begin with `routes.py`.

    routes.py     a topology: each site's partners, and the latency and route between any two
    kinds.py      generated graphs, such as rings and small worlds
    flows.py      how transfers share the bandwidth of links
    split.py      which sites go to the same actor
    lookahead.py  how soon the sites of one actor can affect those of another
"""

# The most edges that a graph may have. The default, complete topology needs no graph.
MAX_EDGES = 1_000_000
