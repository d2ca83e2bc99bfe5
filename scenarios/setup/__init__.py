"""The second stage: from a scenario to the plan that an engine runs."""
