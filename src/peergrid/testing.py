"""Tools to test a protocol with scripted events, or under random faults.

They need no Ray. docs/extend/testing.md is their manual.
"""

from peergrid.scenarios.experiments.testing.chaos import chaos
from peergrid.scenarios.experiments.testing.grid import ScriptedGrid
from peergrid.scenarios.experiments.testing.transcript import Event

__all__ = ["Event", "ScriptedGrid", "chaos"]
