"""The `peergrid` command. Begin at main.py, which lists every command.

A command parses its options, calls into `peergrid.scenarios`, and prints through console.py. Its
docstring and the help of its options are what `--help` and the manual's reference show.

Every command loads all of these modules, so they import heavy libraries (polars, numpy, pydantic
and Ray) only inside the functions that need them.
"""
