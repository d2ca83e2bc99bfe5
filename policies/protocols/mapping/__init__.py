"""Planning many jobs at once over a view of the sites."""
