"""A live grid: the peers on the wall clock, with an executor that runs real commands."""
