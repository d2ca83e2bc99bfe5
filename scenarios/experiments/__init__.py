"""Work that takes many runs of a scenario, or a run that the caller controls.

- sweeps/ runs variants of a scenario under several seeds or spans of a log, and compares them.
- studies/ holds ready-made sweeps, each with its own table of findings.
- whatif/ runs the same jobs with and without a change, or finds a size that meets a target.
- calibration/ searches for the settings under which a site's simulated waits match its log.
- workers.py runs the trials of whatif/ and calibration/, on Ray or inline.
- chaos/ runs random grids under random faults, and shrinks any that breaks a guarantee.
- testing/ is `peergrid.testing`, with which users test their own protocols.
- stepping/ is `peergrid.Simulation` and the Gymnasium environment.

All these packages build on scenarios/running.py, which does a single ordinary run.
"""
