"""Runs that the caller takes through time, and in which it may choose the sites."""
