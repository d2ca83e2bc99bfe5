"""Sites with named nodes: what they have, where a job fits, and what is free when."""
