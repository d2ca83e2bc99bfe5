"""Studies: ready-made sweeps of a built-in scenario, each with its own table of findings.

Begin at study.py. Each name below is a module that defines `STUDY`. A module is imported only when
its study runs, so that every command can list the studies without loading them.
"""

STUDIES = {
    "migration": "The twelve-server study of Shan et al., our figures beside the paper's.",
    "failures": "Completed jobs and waits as more sites are killed, with and without failover.",
    "scaling": "Wait, messages and cost of each paradigm, from 12 to 10,000 sites.",
    "sharing": "One cluster under each way of sharing nodes, and each batch system's preset.",
    "agreements": "GRUBER's 1x1K and 4x1K trials, under each selector and each kind of agreement.",
}
