"""The search: each round screens changes on a small sample, and tries the best on a large one."""

import json
from collections.abc import Callable, Sequence
from math import inf

import polars as pl

from peergrid.scenarios.setup.scheduler_keys import Keys
from .moves import Move, Moves
from .samples import Sample, tuning_samples
from .settings import Answers, keys_of
from .subject import Subject

# Gives the starts of each sample's jobs under its keys, or None where that was given up.
Simulate = Callable[[Sequence[tuple[Keys, Sample]]], list[pl.Series | None]]

FINALISTS = 3
SURVIVORS = 12  # of the first moves, into later rounds
# A change must take off this much of the error, and more than the last, or it may be mere chance.
LEAST_SHARE, LEAST_GAIN = 0.05, 0.01


class Search:
    def __init__(self, subject: Subject, simulate: Simulate, trials: int) -> None:
        self._moves, self._simulate, self._trials = Moves(subject), simulate, trials
        self._small, self._large = tuning_samples(subject.seen, subject.cut)
        self._errors: dict[tuple[str, bool], float] = {}
        self.open_moves = self._moves.first()

    @property
    def trials(self) -> int:
        return len(self._errors)

    @property
    def given_up(self) -> int:
        return sum(error == inf for error in self._errors.values())

    def best(self, on_change: Callable[[Keys], None]) -> Keys:
        best: Answers = {}
        moves = self.open_moves
        [error] = self._try([best], self._large)
        while error > LEAST_GAIN and (room := self._trials - self.trials) > 0:
            tried = [*self._moves.near(best), *(m for m in moves if best.get(m[0]) != m[1])]
            ranked = self._ranked(best, tried, room)
            finalists = [_after(best, move) for move in ranked[: min(FINALISTS, room)]]
            errors = self._try(finalists, self._large)
            if not errors or min(errors) >= error * (1 - LEAST_SHARE) - LEAST_GAIN:
                break
            error, best = min(errors), finalists[errors.index(min(errors))]
            on_change(keys_of(best))
            moves = [move for move in ranked if move in moves][:SURVIVORS]
        return keys_of(best)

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
        outcomes = self._simulate([(keys, sample) for keys in new.values()])
        for label, starts in zip(new, outcomes, strict=True):
            self._errors[label] = inf if starts is None else sample.error(starts)
        return [self._errors[label] for label in labels]


def _after(answers: Answers, move: Move) -> Answers:
    return {question: keys for question, keys in (answers | dict([move])).items() if keys}
