"""Explains the waits in a site's log from its recorded schedule alone, with no simulation.

Begin with `explain_waits` in `causes`. `Setup.waiting` calls it for each site through `sites`, with
the caps and outages from `stated`. It takes each group of nodes from `pools`, and asks `schedule`
which jobs started later than any usual scheduler would have started them. `caps` and `outages`
account for those of the late starts that they can, and the other late jobs were held. `steps` has
the searches that all of them use. docs/concepts/waiting.md describes the method.
"""
