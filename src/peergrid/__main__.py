"""`python -m peergrid` is the `peergrid` command."""

from peergrid.scenarios.cli.main import main

main()
