"""From a scenario to the plan that an engine runs."""
