"""Features that a site can add to any protocol. Each is a `Layer`, which wraps the protocol.

- `directory.py` gets a site's partners from a directory service.
- `survey.py` asks partners for their whole plans. The next three layers are built on it.
- `mapper.py` plans batches of jobs, and jobs with deadlines or budgets, by the algorithms in
  `mapping.py`.
- `rescheduler.py` moves running jobs that have fallen behind.
- `coallocator.py` runs a job that fits no single site across several.

`create_protocol` in `../registry.py` wraps a protocol in the layers that the settings call for.
"""
