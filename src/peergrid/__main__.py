"""`python -m peergrid` is the `peergrid` command."""

from peergrid.cli.main import main

main()
