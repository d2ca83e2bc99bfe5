"""Tells the rows of job steps from those of jobs.

A spreadsheet takes ids for numbers. It may save job `101` as `101.0`, or step `101.0` as `101`.
"""

from collections.abc import Mapping, Sequence

from .columns import IDS

_ONLY_OF_JOBS = ("user", "group", "partition", "timelimit", "timelimitraw", "qos", "reqtres")


class Steps:
    """It must see every row in turn, as sacct lists a job before its steps."""

    def __init__(self, places: Mapping[str, int]) -> None:
        self._id = next(places[name] for name in IDS if name in places)
        self._only_of_jobs = [places[name] for name in _ONLY_OF_JOBS if name in places]
        self._submit, self._start = places["submit"], places.get("start")
        self._spellings: dict[str, str] = {}  # of each job's id
        self._has_labels = False

    def is_step(self, row: Sequence[str | None]) -> bool:
        text = (row[self._id] or "").strip()
        job, point, step = text.partition(".")
        if point and not (job.isdecimal() and set(step) == {"0"}):
            return True
        has_labels = any((row[place] or "").strip() for place in self._only_of_jobs)
        self._has_labels |= has_labels
        known = self._spellings.get(job)
        if point and known == job:
            return True
        if self._has_labels:
            is_step = not has_labels and bool(point or known)
        else:  # a step is submitted when it starts
            is_prompt = self._start is not None and row[self._start] == row[self._submit]
            is_step = bool(point and known and is_prompt)
        if not is_step:
            self._spellings[job] = text
        return is_step
