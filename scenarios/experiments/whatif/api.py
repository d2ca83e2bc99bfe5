"""`peergrid.whatif`, which takes a question from its checks to its saved answer."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from peergrid.scenarios.display import as_html
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.experiments.workers import ENGINES, workers
from peergrid.scenarios.progress import status_line
from peergrid.scenarios.result import Result, make_report, write_groups
from peergrid.scenarios.results import folder as files
from peergrid.scenarios.results.summary import FORMAT, is_shared
from peergrid.scenarios.results.trust import add_trust
from peergrid.scenarios.results.whatif import headline, overview
from peergrid.scenarios.running import (
    Options,
    add_verdict,
    gain_between,
    require_clean_audit,
    run_alone,
    simulate,
)
from peergrid.scenarios.spec.in_memory import described
from peergrid.scenarios.spec.loading import Loadable, as_scenario, plain
from peergrid.scenarios.spec.schema import Scenario
from .comparison import Comparison
from .finding import Finder
from .question import Change, Question

if TYPE_CHECKING:
    from peergrid.scenarios.report.notebook.figures import Figures


@dataclass(frozen=True, repr=False)
class WhatIf:
    """The answer to a what-if, as `peergrid.whatif` returns it.

    `summary` is a dict with the keys of its `summary.json`. `before` and `after` are the `Result`s
    of the unchanged and the changed run. `changes` is a polars table with the columns of
    `changes.csv`, which has a row for each site, size of job, partition, account and user.
    """

    summary: dict[str, Any]
    before: Result
    after: Result
    changes: pl.DataFrame
    _saves: files.Saves = field(default_factory=lambda: files.Saves(files.WHATIF_FILES), init=False)

    @cached_property
    def figures(self) -> "Figures":
        """The report's figures by name, such as `"before_and_after"`."""
        from peergrid.scenarios.report.notebook.figures import figures_of

        return figures_of(self.save)

    def save(self, folder: str | os.PathLike[str], *, report: bool = False) -> None:
        """Write the answer's files, with each of its two runs as a result folder of its own.

        With `report=True`, `report.html` is written too.
        """
        folder = Path(folder)
        with files.replacing(folder, files.WHATIF_FILES) as draft:
            self.before.save(folder / "before")
            self.after.save(folder / "after")
            write_groups(self.changes, draft / "changes.csv")
            text = json.dumps(self.summary, indent=2, allow_nan=False)
            (draft / "summary.json").write_text(text + "\n", encoding="utf-8")
        self._saves.add(folder)
        if report:
            make_report(folder)

    def _repr_html_(self) -> str:
        return as_html(overview(self.summary, self.changes), self.summary["notices"])

    def __repr__(self) -> str:
        return f"<WhatIf: {headline(self.summary)}>"


def whatif(
    scenario: Loadable,
    change: Mapping[str, object] | None = None,
    *,
    find: str | None = None,
    target: Mapping[str, object] | None = None,
    engine: str = "ray",
    address: str | None = None,
    seed: int | None = None,
    out: str | os.PathLike[str] | None = None,
    report: bool = True,
    progress: bool | None = None,
) -> WhatIf:
    """Run the same jobs with and without a change, as `peergrid whatif` does.

        scenario = peergrid.load("campus")
        answer = peergrid.whatif(scenario, {"scheduler.backfill": "none"}, engine="inline")
        print(answer.summary["gain"])

    - `change` maps the keys to change to their new values, like `set` in `peergrid.load`.
    - `find` names a numeric key, and `target` a figure with its limit, such as
      `{"p90_wait": "4h"}`. The changed run then has the least value of that key which meets the
      target, and `summary["found"]` is that value, or None if no value meets it.
    - `engine` is `"ray"` or `"inline"`. Both give the same answer.
    - `scenario`, `address`, `seed`, `out`, `report` and `progress` are as in `peergrid.run`.

    Raises `InputError` for bad input, before anything runs, and `RunError` if a run fails.
    See docs/simulate/whatif.md.
    """
    scenario = as_scenario(scenario, seed)
    change = plain(change or {}, scenario.source)
    folder = None if out is None else Path(out)
    if folder:
        files.check_writable(folder, files.WHATIF_FILES)
    with status_line(progress) as status:
        answer = answer_of(scenario, change, find, target or {}, engine, address, status)
    if folder:
        answer.save(folder, report=report)
    return answer


def answer_of(
    scenario: Scenario,
    change: Change,
    find: str | None,
    target: Mapping[str, object],
    engine: str,
    address: str | None,
    status: Callable[[str], None] = lambda text: None,
) -> WhatIf:
    """Check the question, and then do its runs. `status` is told what is being done."""
    if not (change or find):
        raise InputError(
            "say what would change: --change KEY=VALUE, or --find KEY --target p90_wait=4h"
        )
    if target and not find:
        raise InputError("--target goes with --find KEY, as in --find nodes")
    if engine not in ENGINES:
        raise InputError(f"--engine: {unknown('engine', engine, ENGINES)}")
    options = Options(engine, address=address)
    question = Question(scenario, {**change, find: 1} if find else change, options)
    finder = Finder(question, change, find, target) if find else None
    changed = None if finder else question.after(change, options)
    with workers(engine, address) as map_calls:
        if finder:
            finder.run(map_calls, status)
            change = finder.change_to(finder.best)
        status("simulating the unchanged model")
        before = simulate(question.before, options)
        _judge(before, question)
        status("simulating the changed model")
        after = simulate(changed or question.after(change, options), options)
    require_clean_audit(before)
    require_clean_audit(after)
    comparison = Comparison(before, after)
    compared = comparison.figures()
    status("finding the range of the gain")
    summary = {
        "format": FORMAT,
        "source": before.summary["source"],
        "change": json.loads(json.dumps(dict(change), default=described)),
        "is_kept_apart": question.is_kept_apart,
        "trust": before.summary["trust"],
        **gain_between(before, after),
        "found": finder.found if finder else None,
        "search": finder.summary() if finder else None,
        "lost": comparison.lost(),
        "compared": compared,
        "notices": list(dict.fromkeys(before.summary["notices"] + after.summary["notices"])),
        "before": before.summary,
        "after": after.summary,
    }
    return WhatIf(summary, before, after, comparison.changes())


def _judge(before: Result, question: Question) -> None:
    """Add to the unchanged run the verdict on how well it fits the logs.

    A log's waits are those of a site alone. So if the sites share jobs, they are also run alone.
    """
    setup = before._setup
    if is_shared(before.summary) and "wait" in setup.jobs.columns:
        alone = run_alone(setup.scenario, read=question.read)
        add_trust(before.summary, setup, alone._times()["wait"], is_shared=True)
    add_verdict(before)
