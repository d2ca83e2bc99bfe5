"""What schedulers and protocols decide on: jobs, resources, nodes, and the terms of sites."""
