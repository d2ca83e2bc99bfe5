"""Fits the settings that a log does not state. docs/simulate/calibration.md explains the method."""
