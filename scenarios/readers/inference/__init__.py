"""Hardware that is inferred from a log."""
