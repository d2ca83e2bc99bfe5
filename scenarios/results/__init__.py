"""The fourth stage: from the history of a run to its audit, tables, summary and folder."""
