"""`peergrid whatif`: what one change to a scenario would do to the same jobs.

- api.py is the public function, and takes a question through its steps. Begin there.
- question.py checks the question, and sets up the unchanged and the changed scenario alike.
- comparison.py pairs the jobs of the two runs, and works out the figures of summary.json.
- finding.py looks for the least value of a key that meets a target, and search.py chooses the
  values that it tries.

scenarios/results/whatif.py puts the answer into words, for the terminal and for the report.
"""
