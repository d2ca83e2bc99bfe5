"""Graphs of sites: partners, routes, shared bandwidth, and splitting among actors."""

MAX_EDGES = 1_000_000  # in a graph. The default, complete topology needs no graph.
