"""Carries out what peers ask for, on a clock that an engine supplies."""
