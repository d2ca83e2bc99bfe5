"""Compiles what has changed before any test imports it, since a binary hides its source."""

import hatch_build

hatch_build.build_in_place()
