"""A live grid: the peers on the wall clock, with a backend that runs real commands."""
