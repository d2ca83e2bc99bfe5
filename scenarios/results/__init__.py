"""From the history of a run to its tables, summary and folder."""
