"""Turns the records of a run into its audit, its tables, its summary and its folder.

Begin with findings.py, and then history.py. Every result is derived from the history and the
set-up, and none from a peer's state.

- The history: recorder.py collects it, history.py holds and stores it, and stranding.py closes the
  jobs that lasting faults left open. caps.py and holds.py add facts about limits and held jobs to
  the history.
- The trace: messages.py collects it and makes its table, with message_fields.py for each message.
- The audit: audit.py, with its compiled loop in audit_loop.py.
- The tables: tables.py, with allocations.py for each job's time on nodes and reasons.py for why a
  job did not complete. shares.py, metrics.py and changes.py each make one more CSV file.
  So does faults.py, with blame.py to say which fault caused each loss.
- The summary: summary.py, energy.py, trust.py for the fit to the logs, and provenance.py for the
  inputs and versions.
- Why jobs waited in the logs: waiting.py sums it up, and waiting_words.py says it in sentences.
- The range of a gain: gain.py works it out, and gain_words.py says it.
- During a run: board.py follows the records for `--watch`.
- The folder: folder.py writes it safely, inputs.py adds the inputs that were in memory, and
  stored.py reads it back.
- Sweeps: rivals.py compares their variants, with the confidence intervals of intervals.py.

holdings.py and idle_sites.py hold small helpers that the reports use too.
"""
