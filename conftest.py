"""Compiles what has changed before any test imports it, since a binary hides its source."""

import gc

import hatch_build

# Collecting the tests makes many objects and little garbage. The command sets the same threshold.
gc.set_threshold(500_000)

hatch_build.build_in_place()
