"""Test a protocol with scripted events, or under chaos. It needs no Ray. See docs/extend/testing.md."""

from peergrid.scenarios.experiments.testing.chaos import chaos
from peergrid.scenarios.experiments.testing.grid import ScriptedGrid
from peergrid.scenarios.experiments.testing.transcript import Event

__all__ = ["Event", "ScriptedGrid", "chaos"]
