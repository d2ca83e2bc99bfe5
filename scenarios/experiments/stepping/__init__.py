"""Runs that the caller takes through time step by step, and in which it may choose the sites.

Begin at simulation.py. environment.py presents a simulation to reinforcement learning.
"""
