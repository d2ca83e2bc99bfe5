"""Turns a scenario into the plan that an engine runs.

Begin with `set_up` in setup.py, which calls the rest in this order:

- sites.py reads the logs and makes a list of the `ExpandedSite` of expanded.py. On the way,
  hardware.py sizes each site, clock.py puts the logs on one clock, requests.py settles what jobs
  ask of nodes, and spans.py chooses the jobs that run and those that are measured. streams.py
  makes copies of workflows arrive, and drawing.py gives each site its jobs.
- jobs.py joins the sites' jobs into one table.
- own_code.py loads the user's code, and packing.py pickles it. For code in memory, fingerprint.py
  makes its digest, and source.py its text for a saved result.
- topology.py builds the links between sites, and meters.py their watts, carbon and prices.
- rules.py builds each site's machine and scheduler rules, with clusters.py for its nodes,
  agreements.py for its shares, and accounting.py for its accounts and QOS.
- limits.py refuses a run that is too long, terms.py collects the jobs' priorities, deadlines and
  dependencies, and faults.py lists the faults, with links.py for cuts and fault_traces.py for
  recorded failures.
- failover.py works out which sites are taken over, and when.

engines.py then fits the plan to an engine, within the memory that actor_memory.py allows.
delays.py and open_partitions.py make other models from a set-up, and sampling.py shortens one.
drafting.py writes the scenario of `peergrid init`.
"""
