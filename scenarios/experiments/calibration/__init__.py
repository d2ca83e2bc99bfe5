"""Calibration fits the settings that a log does not state, such as its site's queue order.

Each site is tuned to the first part of its log, which is called *seen*, and is judged on the rest,
which is *unseen*. Begin at calibration.py. docs/simulate/calibration.md explains the method.

- subject.py finds the sites that can be calibrated, and builds a run for some settings.
- samples.py picks the stretches of a log to simulate, and scores the simulated waits.
- moves.py proposes the settings to try, and search.py chooses among them.
- holds.py learns how long jobs were held, to account for waiting that no setting explains.
- replay.py simulates one trial.
- findings.py puts the outcome into words, and writes the fitted scenario.
"""
