"""Usage agreements: who may take how much of a site.

`division.py` divides one resource among virtual organizations (VOs) and their groups. A VO is a top
account, such as a project. `agreement.py` puts a site's divisions together, and finds the limits
that they put on a job.
"""
