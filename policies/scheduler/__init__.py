"""A site's own scheduler: queue order, backfilling and wait forecasts."""
