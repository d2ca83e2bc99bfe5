"""The first stage: users' scenario files, workloads, topologies and agreements."""
