"""The simulated ports, faults, and the host that steps some peers through virtual time."""
