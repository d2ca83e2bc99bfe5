"""Engines run hosts. Only this package touches Ray, real clocks and files."""
