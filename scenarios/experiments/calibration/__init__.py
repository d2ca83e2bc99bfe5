"""Fits the settings that a log does not state. docs/calibration.md explains the method."""
