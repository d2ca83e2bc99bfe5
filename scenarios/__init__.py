"""What users touch: the command line, scenario files, workloads and results."""
