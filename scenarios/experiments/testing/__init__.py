"""`peergrid.testing`: a few real peers in one host, with events from a test's script."""
