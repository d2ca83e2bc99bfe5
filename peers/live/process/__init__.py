"""Running a site's jobs as processes on its own node."""
