"""`peergrid.testing.chaos`, which runs chaos seeds from a user's own test."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.experiments.chaos.shrink import shrink as shrink_failure
from peergrid.scenarios.experiments.chaos.trial import (
    OVERDUE,
    chaos_scenario,
    judge,
    overdue_notice,
)
from peergrid.scenarios.setup.limits import check_chaos_runs
from peergrid.scenarios.spec.loading import Loadable, as_scenario
from .grid import changes_for


def chaos(
    protocol: type | str | None = None,
    *,
    runs: int = 20,
    seed: int = 1,
    params: Mapping[str, object] | None = None,
    set: Mapping[str, object] | None = None,
    base: Loadable | None = None,
    strict: bool = False,
    shrink: float = 20,
    out: str | os.PathLike[str] | None = None,
) -> None:
    """Run a protocol on random grids under random faults, as `peergrid chaos` does.

    The first seed that breaks a guarantee raises an `AssertionError`, whose text has the problems
    and a small scenario that shows them.

    - `protocol` is your `Protocol` or `Policy` class, or a name as for `grid.policy`. Without it,
      each seed draws a built-in protocol, or keeps that of `base`.
    - `runs` is how many seeds to try, and `seed` is the first.
    - `params` fills `grid.params`, and `set` changes other scenario keys, as `--set` does.
    - `base` is a scenario to use in place of random grids. Only its seed and its faults are drawn.
    - `strict` fails a run in which the protocol leaves a job without a site for longer than the
      protocol's `patience`. Without `strict`, such a run only gives a warning.
    - `shrink` is how many seconds to spend, at most, on making the failing scenario small.
    - `out` is a folder in which to save that scenario. Without it, no files are left behind.
    """
    if runs < 1:
        raise InputError(f"runs: should be at least 1, not {runs}")
    check_chaos_runs(runs, "runs")
    # This makes pytest show the failure without this function's frame.
    __tracebackhide__ = True
    changes = changes_for(protocol, params, set)
    base = None if base is None else as_scenario(base)
    for one in range(seed, seed + runs):
        verdict = judge(chaos_scenario(one, base, changes), is_strict=strict)
        if verdict.seen[OVERDUE] and not strict:
            notice = overdue_notice(verdict.seen[OVERDUE], "strict=True")
            warnings.warn(f"chaos seed {one}: {notice}", stacklevel=2)
        if not verdict.problems:
            continue
        lines = ["\n  ".join([f"chaos seed {one} failed:", *verdict.problems])]
        if shrink or out:
            small = shrink_failure(verdict, shrink)
            lines.append("\n  ".join([f"With {small.size}:", *small.verdict.problems]))
            if small.is_out_of_time:
                lines.append("Shrinking ran out of time: raise `shrink`.")
            files = small.case.files(Path(out or ""))
            lines += [f"\n# {name}\n{text.rstrip()}" for name, text in files.items()]
            if out:
                lines.append(f"\nIt is saved as {small.case.save(Path(out))}")
        raise AssertionError("\n".join(lines))
