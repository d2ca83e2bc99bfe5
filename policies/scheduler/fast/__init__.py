"""The fast path for sites with no rules besides a fixed order and a depth of backfilling."""
