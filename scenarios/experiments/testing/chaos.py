"""`peergrid.testing.chaos`: some chaos seeds, from a user's own test."""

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
from peergrid.scenarios.spec.schema import Scenario
from .grid import changes_for


def chaos(
    protocol: type | str | None = None,
    *,
    runs: int = 20,
    seed: int = 1,
    params: Mapping[str, object] | None = None,
    set: Mapping[str, object] | None = None,
    base: Scenario | None = None,
    strict: bool = False,
    shrink: float = 20,
    out: str | os.PathLike[str] | None = None,
) -> None:
    """As `peergrid chaos`, but the first failure raises an AssertionError, with its small scenario.

    Only `out` writes files: that scenario's.
    """
    if runs < 1:
        raise InputError(f"runs: should be at least 1, not {runs}")
    check_chaos_runs(runs, "runs")
    __tracebackhide__ = True  # pytest then shows the failure, and not this function
    own, changes = changes_for(protocol, params, set)
    for one in range(seed, seed + runs):
        verdict = judge(chaos_scenario(one, base, changes, own), own, is_strict=strict)
        if verdict.seen[OVERDUE] and not strict:
            notice = overdue_notice(verdict.seen[OVERDUE], "strict=True")
            warnings.warn(f"chaos seed {one}: {notice}", stacklevel=2)
        if not verdict.problems:
            continue
        lines = ["\n  ".join([f"chaos seed {one} failed:", *verdict.problems])]
        if shrink or out:
            small = shrink_failure(verdict, shrink, own)
            if own:  # the class ran in its place
                small.case.document.get("grid", {}).pop("policy", None)
            lines.append("\n  ".join([f"With {small.size}:", *small.verdict.problems]))
            lines += ["Shrinking ran out of time: raise `shrink`."] * small.is_out_of_time
            files = small.case.files(Path(out or ""))
            lines += [f"\n# {name}\n{text.rstrip()}" for name, text in files.items()]
            if out:
                lines.append(f"\nIt is saved as {small.case.save(Path(out))}")
        raise AssertionError("\n".join(lines))
