"""Explains the waits in a site's log from its recorded schedule alone, with no simulation.

Begin with `explain_waits` in causes.py. docs/concepts/waiting.md describes the method.

- sites.py calls that function for each site, on behalf of `Setup.waiting`.
- stated.py gathers the caps and outages that the scenario states.
- pools.py divides the site's nodes into groups that share no jobs.
- schedule.py finds the jobs that started later than any usual scheduler would have started them.
- caps.py and outages.py explain some of those late starts. The other late jobs count as held.
- steps.py has the searches that all of these use.
"""
