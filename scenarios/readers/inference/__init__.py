"""Infers the least hardware that a log's recorded runs need, for a site that states none.

Begin with `infer`. It uses `from_node_lists` and `node_sizes` if the log says where jobs ran, and
`from_counts` if it says only how much they held. `runs` prepares the table that these modules read,
and `fitting` checks whether a run fits the nodes found.
"""
