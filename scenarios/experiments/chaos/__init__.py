"""Seeded random scenarios with random faults, each of which must keep the promise."""
