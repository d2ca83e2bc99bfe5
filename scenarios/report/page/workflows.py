"""The report's section on workflows: their makespans beside their critical paths."""

import polars as pl

from peergrid.scenarios.columns import IS_MEASURED
from peergrid.scenarios.results.stored import StoredRun
from peergrid.scenarios.results.workflow_words import WORKFLOW_FIGURES
from .encodings import (
    BLUE,
    GREY,
    busiest,
    colours,
    lines,
    number,
    rounded,
    unit_for,
    x_axis,
    y_axis,
)
from .figure import Figure
from .sites import ROWS_SHOWN
from .table import ReportColumn, ReportTable, ShownAs

POINTS, VIEWS = 500, 20
_SERIES = {"makespan": BLUE, "critical path": GREY}
_HEADINGS: dict[str, ShownAs] = {
    "Home": "text",
    "Workflows": "count",
    "Completed": "count",
    "Makespan": "time",
    "Critical path": "time",
    "Ratio": "ratio",
}


def workflow_tables(run: StoredRun) -> list[ReportTable]:
    """The table of each home's workflows, or none if the run has no workflows."""
    summary, workflows = run.summary, run.workflows.filter(IS_MEASURED)
    if workflows.is_empty():
        return []
    homes = workflows.group_by("home", maintain_order=True).agg(
        pl.len(),
        pl.count("makespan").alias("completed"),
        pl.mean("makespan"),
        pl.col("critical_path").filter(pl.col("makespan").is_not_null()).mean(),
        pl.mean("ratio"),
    )
    totals = {"all homes": summary} if len(homes) > 1 else {}
    if "workflows" in summary.get("baseline", {}):
        totals["all, without sharing"] = summary["baseline"]
    rows = homes.head(ROWS_SHOWN).rows()
    rows += [(name, *(own[key] for key in WORKFLOW_FIGURES)) for name, own in totals.items()]
    cells = zip(*rows, strict=True)
    caption = (
        "Means over the workflows whose tasks all completed. A makespan runs from a workflow's "
        "arrival until its last result is home. A critical path is its longest chain of run "
        "times at home's speed, with no transfers. workflows.csv has each workflow."
    )
    if len(homes) > ROWS_SHOWN:
        caption += f" These are the first {ROWS_SHOWN} homes."
    columns = [ReportColumn(*how, own) for how, own in zip(_HEADINGS.items(), cells, strict=True)]
    return [ReportTable("Workflows", caption, columns)]


def makespans_over_time(run: StoredRun) -> Figure:
    """The makespans by time of arrival. There is no figure unless workflows come in a stream."""
    caption = "Each workflow that completed has a point of each colour."
    figure = Figure("workflows", "Makespans of workflows", caption)
    done = run.workflows.filter(IS_MEASURED).drop_nulls("makespan").sort("arrival")
    if done["arrival"].n_unique() < 2:
        return figure
    if len(done) > POINTS:
        figure.caption += f" Of over {POINTS} workflows, an evenly spaced sample is shown."
    homes = busiest(run, VIEWS) if done["home"].n_unique() > 1 else []
    for view, rows in (("all homes", done), *((home, done.filter(home=home)) for home in homes)):
        if len(rows):
            _add_view(figure, view, rows)
    return figure


def _add_view(figure: Figure, view: str, rows: pl.DataFrame) -> None:
    time = pl.col("arrival")
    rows = rows.gather_every(-(-len(rows) // POINTS))
    time_unit, time_length = unit_for(rows.select(time.max() - time.min()).item())
    unit, length = unit_for(rows.select(pl.max("makespan")).item())
    points = pl.concat(
        pl.DataFrame(
            {
                "series": name,
                "arrival": rounded(rows["arrival"] / time_length, 7),
                "length": rounded(rows[name.replace(" ", "_")] / length),
            }
        )
        for name in _SERIES
    )
    chart = lines(
        x_axis("arrival", f"arrival ({time_unit})", {"zero": False, "nice": False, "padding": 6}),
        y_axis("length", f"length ({unit})"),
        colours("series", list(_SERIES), list(_SERIES.values())),
        f"datum.series + ': ' + {number('datum.length', 4)} + ' {unit}'",
        strokeWidth=0,
        point={"size": 24},
    )
    figure.add(view, chart, workflows=points)
