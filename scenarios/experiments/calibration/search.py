"""The search for a site's settings: a local search that changes one answer in each round.

A *question* is one aspect of the site, such as its queue order. An *answer* is a few scheduler keys
for that aspect, and a *move* gives one question a new answer. *Effort* is an estimate of the work
that a simulation takes, as replay.py counts it.

A round screens the moves on a small sample, and tries the best few on a large sample. It keeps the
best of them that also helps the jobs that are set aside for checking. The search ends when no move
helps, or when its trials or its effort run out. Nothing in the search is random.
"""

import json
from collections.abc import Callable, Sequence
from itertools import count
from math import inf

from peergrid.scenarios.setup.expanded import Keys
from .moves import Move, Moves
from .replay import Replay
from .samples import Errors, Sample, tuning_samples
from .subject import Answers, Subject, describe, keys_of

# Simulates a sample under each set of keys. A run is given up if it takes more than the given
# effort for each job.
Simulate = Callable[[Sequence[Keys], Sample, float], list[Replay]]

TRIALS = 100  # This is the default. With more trials, the three efforts below grow in proportion.
# Settings are not tried if they would take more effort than this for each job, or for one trial.
JOB_EFFORT, TRIAL_EFFORT = 700, 7_000_000
SEARCH_EFFORT = 25_000_000  # No round begins once this much effort is spent.
FINALISTS = 3  # At most this many moves of each round are tried on the large sample.
SURVIVORS = 12  # This many of the first moves are tried again in later rounds.
# A move is kept only if it cuts the error by more than a share of the error plus `LEAST_GAIN`. A
# smaller gain may be mere chance. The share is larger for the jobs that the move was chosen on.
TUNED_SHARE, CHECKED_SHARE, LEAST_GAIN = 0.05, 0.02, 0.005


class Search:
    """The search for one site. It remembers each trial, so no trial is run twice."""

    def __init__(self, subject: Subject, simulate: Simulate, trials: int) -> None:
        self._subject, self._simulate, self._most_trials = subject, simulate, trials
        self._moves = Moves(subject)
        self._small, self.large = tuning_samples(subject.seen, subject.cut)
        # Each trial, by its keys as JSON and by whether its sample was the large one.
        self._trials: dict[tuple[str, bool], Replay] = {}
        scale = max(1, trials / TRIALS)
        self._effort_left = scale * SEARCH_EFFORT
        usual = scale * min(JOB_EFFORT, TRIAL_EFFORT / len(self.large.jobs))
        # The bound is never below what the stated rules cost, so a site with costly rules can still
        # have its down time fitted.
        self.job_effort = max(usual, 1.5 * subject.effort({}, self.large))
        # These questions had answers that were too costly to try.
        self.too_costly: set[str] = set()

    @property
    def trials(self) -> int:
        return len(self._trials)

    @property
    def given_up(self) -> int:
        return sum(trial.starts is None for trial in self._trials.values())

    def replay(self, keys: Keys) -> Replay:
        """The run of the large sample under these keys."""
        return self._try([keys], self.large)[0]

    def best(self, tell: Callable[[str], None]) -> Keys:
        """Run the search, and return the best keys. `tell` is given a line about each step."""
        best: Answers = {}
        moves = self._moves.first()
        tell(f"simulating {len(self.large.jobs):,} earlier jobs with the settings as they are")
        [errors] = self._errors([best], self.large)
        for round_ in count(1):
            has_room = self._effort_left > 0 and self.trials < self._most_trials
            if errors.tuned <= LEAST_GAIN or not has_room:
                break
            untaken = [(question, keys) for question, keys in moves if best.get(question) != keys]
            candidates = self._affordable(best, self._moves.near(best) + untaken)
            tell(f"round {round_}: trying up to {len(candidates)} changes")
            ranked = self._ranked(best, candidates)
            finalists = self._finalists(best, ranked)
            tuned = [one for one in finalists if _gains(one[0].tuned, errors.tuned, TUNED_SHARE)]
            kept = [one for one in tuned if _gains(one[0].checked, errors.checked, CHECKED_SHARE)]
            if not kept:
                why = "helps the jobs set aside for checking too" if tuned else "clearly helps"
                tell(f"round {round_}: no change {why}")
                break
            errors, best = min(kept, key=lambda one: one[0].tuned)
            tell(f"round {round_}: best so far: {describe(keys_of(best))}")
            moves = [move for move in ranked if move in moves][:SURVIVORS]
        return keys_of(best)

    def _affordable(self, best: Answers, moves: list[Move]) -> list[Move]:
        """Drop each move that exceeds `job_effort`, and add its question to `too_costly`."""
        affordable = []
        for question, keys in moves:
            answers = _after(best, (question, keys))
            if self._subject.effort(keys_of(answers), self.large) <= self.job_effort:
                affordable.append((question, keys))
            else:
                self.too_costly.add(question)
        return affordable

    def _ranked(self, best: Answers, moves: list[Move]) -> list[Move]:
        """Order the moves by their error on the small sample.

        The last moves are dropped if screening them would leave too few trials for the finalists.
        """
        room = self._most_trials - self.trials
        if self._small is not self.large:
            if room <= FINALISTS + 2:
                return moves
            room -= FINALISTS + 1  # The small sample is also run with the settings as they were.
        errors = self._errors([_after(best, move) for move in moves[:room]], self._small)
        return [moves[at] for at in sorted(range(len(errors)), key=lambda at: errors[at].tuned)]

    def _finalists(self, best: Answers, ranked: list[Move]) -> list[tuple[Errors, Answers]]:
        """Try the best moves on the large sample, and return the errors and answers of each."""
        room = FINALISTS if self._small is self.large else self._most_trials - self.trials
        finalists = [_after(best, move) for move in ranked[: min(FINALISTS, room)]]
        return list(zip(self._errors(finalists, self.large), finalists, strict=True))

    def _errors(self, candidates: Sequence[Answers], sample: Sample) -> list[Errors]:
        """Return each candidate's errors on the sample. They are infinite if it was given up."""
        (before, _), *trials = self._try([{}, *map(keys_of, candidates)], sample)
        return [
            Errors(inf, inf)
            if starts is None
            else sample.errors(starts, starts if before is None else before)
            for starts, _ in trials
        ]

    def _try(self, all_keys: Sequence[Keys], sample: Sample) -> list[Replay]:
        labels = [(json.dumps(keys, sort_keys=True), sample is self.large) for keys in all_keys]
        new = {
            at: keys for at, keys in zip(labels, all_keys, strict=True) if at not in self._trials
        }
        replays = self._simulate(list(new.values()), sample, 2 * self.job_effort)
        self._trials.update(zip(new, replays, strict=True))
        self._effort_left -= sum(replay.effort for replay in replays)
        return [self._trials[label] for label in labels]


def _gains(error: float, before: float, share: float) -> bool:
    return error < before * (1 - share) - LEAST_GAIN


def _after(answers: Answers, move: Move) -> Answers:
    """The answers after a move. A move with no keys removes the answer to its question."""
    return {question: keys for question, keys in (answers | dict([move])).items() if keys}
