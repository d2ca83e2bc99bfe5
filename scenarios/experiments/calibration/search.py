"""The search: each round screens changes on a small sample, and tries the best on a large one."""

import json
from collections.abc import Callable, Sequence
from math import inf

import polars as pl

from peergrid.scenarios.setup.expanded import Keys
from .moves import Move, Moves
from .samples import Sample, tuning_samples
from .subject import Answers, Subject, keys_of

# Gives a sample's starts under each set of keys, or None if a job takes over some mean effort.
Simulate = Callable[[Sequence[Keys], Sample, float], list[pl.Series | None]]

TRIALS = 100  # by default. The efforts below grow in step with any more.
JOB_EFFORT = 700  # settings that would take more for each job are not tried
SEARCH_EFFORT = 15_000_000  # after which no round begins
FINALISTS = 3
SURVIVORS = 12  # of the first moves, into later rounds
# A change must take off this much of the error, and more than the last, or it may be mere chance.
LEAST_SHARE, LEAST_GAIN = 0.05, 0.01


class Search:
    def __init__(self, subject: Subject, simulate: Simulate, trials: int) -> None:
        self._moves, self._simulate, self._trials = Moves(subject), simulate, trials
        self._small, self._large = tuning_samples(subject.seen, subject.cut)
        self._errors: dict[tuple[str, bool], float] = {}
        self._subject, scale = subject, max(1, trials / TRIALS)
        self._effort_left = scale * SEARCH_EFFORT
        # A site whose stated rules are costly can still have its down time fitted.
        self.job_effort = max(scale * JOB_EFFORT, 1.5 * subject.effort({}, self._large))
        self.too_costly: set[str] = set()  # the questions with answers that were not tried

    @property
    def trials(self) -> int:
        return len(self._errors)

    @property
    def given_up(self) -> int:
        return sum(error == inf for error in self._errors.values())

    def best(self, on_change: Callable[[Keys], None]) -> Keys:
        best: Answers = {}
        moves = self._moves.first()
        [error] = self._try([best], self._large)
        while error > LEAST_GAIN and self._effort_left > 0 and self.trials < self._trials:
            room = self._trials - self.trials
            tried = [*self._moves.near(best), *(m for m in moves if best.get(m[0]) != m[1])]
            ranked = self._ranked(best, self._affordable(best, tried), room)
            finalists = [_after(best, move) for move in ranked[: min(FINALISTS, room)]]
            errors = self._try(finalists, self._large)
            if not errors or min(errors) >= error * (1 - LEAST_SHARE) - LEAST_GAIN:
                break
            error, best = min(errors), finalists[errors.index(min(errors))]
            on_change(keys_of(best))
            moves = [move for move in ranked if move in moves][:SURVIVORS]
        return keys_of(best)

    def _affordable(self, best: Answers, moves: list[Move]) -> list[Move]:
        efforts = (self._subject.effort(keys_of(_after(best, m)), self._large) for m in moves)
        cheap = [m for m, effort in zip(moves, efforts, strict=True) if effort <= self.job_effort]
        self.too_costly |= {move[0] for move in moves if move not in cheap}
        return cheap

    def _ranked(self, best: Answers, moves: list[Move], room: int) -> list[Move]:
        """Enough of the `room` for trials is left for the finalists."""
        if self._small is not self._large and room <= FINALISTS + 1:
            return moves
        moves = moves[: room if self._small is self._large else room - FINALISTS]
        errors = self._try([_after(best, move) for move in moves], self._small)
        return [moves[at] for at in sorted(range(len(moves)), key=errors.__getitem__)]

    def _try(self, candidates: Sequence[Answers], sample: Sample) -> list[float]:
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
    return {question: keys for question, keys in (answers | dict([move])).items() if keys}
