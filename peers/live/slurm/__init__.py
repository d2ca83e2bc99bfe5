"""A site that runs its jobs on a cluster, as an ordinary user of that cluster's batch system."""
