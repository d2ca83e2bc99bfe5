"""The search for a site's settings: a local search that changes one answer in each round.

A *question* is one aspect of the site, such as its queue order. An *answer* is a few scheduler keys
for that aspect, and a *move* gives one question a new answer. *Effort* is an estimate of the work
that a simulation takes, as replay.py counts it.

A round screens the moves on a small sample, tries the best few on a large sample, and keeps the
best move. The search ends when no move clearly helps, or when its trials or its effort run out.
Nothing in the search is random.
"""

import json
from collections.abc import Callable, Sequence
from math import inf

import polars as pl

from peergrid.scenarios.setup.expanded import Keys
from .moves import Move, Moves
from .samples import Sample, tuning_samples
from .subject import Answers, Subject, keys_of

# Simulates a sample under each set of keys, and gives the jobs' start times for each. A run gives
# None if it takes more than the given effort for each job.
Simulate = Callable[[Sequence[Keys], Sample, float], list[pl.Series | None]]

TRIALS = 100  # This is the default. With more trials, the two efforts below grow in proportion.
JOB_EFFORT = 700  # Settings that would take more effort than this for each job are not tried.
SEARCH_EFFORT = 15_000_000  # No round begins once this much effort is spent.
FINALISTS = 3  # This many moves of each round are tried on the large sample.
SURVIVORS = 12  # This many of the first moves are tried again in later rounds.
# A move is kept only if it cuts the error by more than `LEAST_SHARE` of the error plus
# `LEAST_GAIN`. A smaller gain may be mere chance.
LEAST_SHARE, LEAST_GAIN = 0.05, 0.01


class Search:
    """The search for one site. It remembers each trial's error, so no trial is run twice."""

    def __init__(self, subject: Subject, simulate: Simulate, trials: int) -> None:
        self._subject, self._simulate, self._most_trials = subject, simulate, trials
        self._moves = Moves(subject)
        self._small, self._large = tuning_samples(subject.seen, subject.cut)
        # Each trial's error, by its keys as JSON and by whether its sample was the large one.
        self._errors: dict[tuple[str, bool], float] = {}
        scale = max(1, trials / TRIALS)
        self._effort_left = scale * SEARCH_EFFORT
        # The bound is never below what the stated rules cost, so a site with costly rules can still
        # have its down time fitted.
        self.job_effort = max(scale * JOB_EFFORT, 1.5 * subject.effort({}, self._large))
        # These questions had answers that were too costly to try.
        self.too_costly: set[str] = set()

    @property
    def trials(self) -> int:
        return len(self._errors)

    @property
    def given_up(self) -> int:
        return sum(error == inf for error in self._errors.values())

    def best(self, on_change: Callable[[Keys], None]) -> Keys:
        """Run the search, and return the best keys. `on_change` is told of each improvement."""
        best: Answers = {}
        moves = self._moves.first()
        [error] = self._try([best], self._large)
        while error > LEAST_GAIN and self._effort_left > 0 and self.trials < self._most_trials:
            room = self._most_trials - self.trials
            untaken = [(question, keys) for question, keys in moves if best.get(question) != keys]
            candidates = self._affordable(best, self._moves.near(best) + untaken)
            ranked = self._ranked(best, candidates, room)
            finalists = [_after(best, move) for move in ranked[: min(FINALISTS, room)]]
            errors = self._try(finalists, self._large)
            if not errors or min(errors) >= error * (1 - LEAST_SHARE) - LEAST_GAIN:
                break
            error, best = min(errors), finalists[errors.index(min(errors))]
            on_change(keys_of(best))
            moves = [move for move in ranked if move in moves][:SURVIVORS]
        return keys_of(best)

    def _affordable(self, best: Answers, moves: list[Move]) -> list[Move]:
        """Drop each move that exceeds `job_effort`, and add its question to `too_costly`."""
        affordable = []
        for question, keys in moves:
            answers = _after(best, (question, keys))
            if self._subject.effort(keys_of(answers), self._large) <= self.job_effort:
                affordable.append((question, keys))
            else:
                self.too_costly.add(question)
        return affordable

    def _ranked(self, best: Answers, moves: list[Move], room: int) -> list[Move]:
        """Order the moves by their error on the small sample.

        `room` is the number of trials that remain. The last moves are dropped if screening them
        would leave too few trials for the finalists.
        """
        if self._small is not self._large and room <= FINALISTS + 1:
            return moves
        moves = moves[: room if self._small is self._large else room - FINALISTS]
        errors = self._try([_after(best, move) for move in moves], self._small)
        return [moves[at] for at in sorted(range(len(moves)), key=errors.__getitem__)]

    def _try(self, candidates: Sequence[Answers], sample: Sample) -> list[float]:
        """Return each candidate's error on the sample. It is infinite if the run was given up."""
        all_keys = [keys_of(answers) for answers in candidates]
        labels = [(json.dumps(keys, sort_keys=True), sample is self._large) for keys in all_keys]
        new = {
            at: keys for at, keys in zip(labels, all_keys, strict=True) if at not in self._errors
        }
        efforts = (self._subject.effort(keys, sample) for keys in new.values())
        self._effort_left -= len(sample.jobs) * sum(efforts)
        outcomes = self._simulate(list(new.values()), sample, 2 * self.job_effort)
        for label, starts in zip(new, outcomes, strict=True):
            self._errors[label] = inf if starts is None else sample.error(starts)
        return [self._errors[label] for label in labels]


def _after(answers: Answers, move: Move) -> Answers:
    """The answers after a move. A move with no keys removes the answer to its question."""
    return {question: keys for question, keys in (answers | dict([move])).items() if keys}
