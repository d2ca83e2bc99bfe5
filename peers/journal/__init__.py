"""Copies of a journal on other nodes. Live grids, real time and simulation all run this code."""
