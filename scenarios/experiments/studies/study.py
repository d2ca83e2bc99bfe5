"""How a study is defined, and how its definition reads the results of its runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from peergrid.scenarios.results.intervals import Estimate
from peergrid.scenarios.results.rivals import SweepRow
from peergrid.scenarios.spec.schema import Scenario

Changes = Mapping[str, object]


class Figures:
    """A study's results, by the name of the variant and the column of sweep.csv.

    Each result is a mean over the seeds, with its confidence interval. A ratio is taken within each
    seed, and then averaged.
    """

    def __init__(self, rows: Sequence[SweepRow], keys: Sequence[str]) -> None:
        """A variant's name is its values of the `keys`, with commas between them."""
        self._rows = {(", ".join(row[key] for key in keys), row["seed"]): row for row in rows}
        self._seeds = list(dict.fromkeys(row["seed"] for row in rows))

    def __contains__(self, variant: str) -> bool:
        return (variant, self._seeds[0]) in self._rows

    def per_job(self, variant: str, figure: str, times: float = 1) -> Estimate:
        """The figure divided by the number of jobs, and multiplied by `times`."""
        pairs = zip(self._values(variant, figure), self._values(variant, "jobs"), strict=True)
        return Estimate.of(times * a / jobs for a, jobs in pairs if a is not None and jobs)

    def value(self, variant: str, figure: str) -> Estimate:
        return Estimate.of_figure(figure, self._values(variant, figure))

    def cells(self, variant: str, shown: Iterable[tuple[str, str]]) -> list[str]:
        """Format the variant's row of a table. `shown` has a figure and a unit for each cell."""
        return [self.value(variant, figure).show(unit) for figure, unit in shown]

    def ratio(self, variant: str, base: str, figure: str) -> Estimate:
        pairs = zip(self._values(variant, figure), self._values(base, figure), strict=True)
        return Estimate.of(a / b for a, b in pairs if a is not None and b)

    def cut(self, variant: str, base: str, figure: str) -> Estimate:
        """The share by which the variant's figure is lower than that of the variant `base`."""
        ratio = self.ratio(variant, base, figure)
        interval = (1 - ratio.interval[1], 1 - ratio.interval[0]) if ratio.interval else None
        return Estimate(None if ratio.mean is None else 1 - ratio.mean, interval)

    def _values(self, variant: str, figure: str) -> list[float | None]:
        return [self._rows[variant, seed].get(figure) for seed in self._seeds]


@dataclass(frozen=True)
class Curves:
    """A chart on logarithmic axes. `lines` gives the points of each line, by the line's name."""

    x_title: str
    y_title: str
    lines: Mapping[str, Sequence[tuple[float, float | None]]]


@dataclass(frozen=True)
class Study:
    """The definition of a study.

    - `scenario` names the built-in scenario to start from.
    - `settings` changes that scenario, before the user's own `--set` options do.
    - `variants` gives the name of each variant, with its changes to the scenario, the engine or
      the actors. Or it maps scenario keys to their values, as `--vary` does.
    - `findings` makes the rows of the table, which has these `headings`.
    - `labels` is how many of the table's first columns hold text.
    - `curves` makes any further charts for the report.
    - `remarks` makes any further sentences for the study's answer.
    """

    scenario: str
    variants: Callable[[Scenario], Iterable[tuple[str, Changes]]] | Mapping[str, Sequence[str]]
    headings: Sequence[str]
    findings: Callable[[Figures], Sequence[Sequence[str]]]
    labels: int
    settings: Changes = field(default_factory=dict)
    curves: Callable[[Figures], Iterable[Curves]] = lambda figures: ()
    remarks: Callable[[Figures], Iterable[str]] = lambda figures: ()
