"""Graphs of sites: partners, routes, shared bandwidth, and splitting among actors."""
