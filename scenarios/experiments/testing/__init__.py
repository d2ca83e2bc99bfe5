"""`peergrid.testing`: the tools with which users test their own protocols, without Ray.

Begin at grid.py, which has `ScriptedGrid`. run.py runs its peers, and transcript.py turns their
records and messages into events for a test to read. chaos.py runs chaos seeds from a test.
"""
