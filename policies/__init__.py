"""Every decision about where and when a job runs. Nothing here has a clock, a file or Ray.

`model/` has the types that decisions are about: jobs, machines and their terms. `scheduler/`
decides when jobs start within one site, with the compiled loops of `kernel/`. `protocols/` decides
which site gets a job.
"""
