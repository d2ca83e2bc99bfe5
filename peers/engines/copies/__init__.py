"""Copies of journals as files on Ray nodes, for live grids and real time."""
