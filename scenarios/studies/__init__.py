"""Ready-made experiments. Each is a module of this package, imported only when it is run."""

STUDIES: dict[str, str] = {}
