"""Test a protocol with scripted events, or under chaos. It needs no Ray. See docs/extend/testing.md."""

from peergrid.scenarios.experiments.scripted.grid import ScriptedGrid
from peergrid.scenarios.experiments.scripted.seeds import chaos
from peergrid.scenarios.experiments.scripted.transcript import Happening as Event

__all__ = ["Event", "ScriptedGrid", "chaos"]
