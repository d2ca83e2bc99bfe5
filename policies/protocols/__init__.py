"""Grid policies: how a home finds a site for each of its jobs."""
