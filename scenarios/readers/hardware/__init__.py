"""What a cluster has, from its batch system's own files or from its log."""
