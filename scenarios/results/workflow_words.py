"""Says in a sentence how long a run's workflows took, for the terminal and the report.

This file is separate from workflows.py so that the command line can import it without polars.
"""

from typing import Any

from peergrid.policies.model.units import show_time

# These are the summary's keys on workflows. Its `baseline` has them too.
WORKFLOW_FIGURES = (
    "workflows",
    "completed_workflows",
    "mean_workflow_makespan",
    "mean_critical_path",
    "mean_makespan_ratio",
)


def about_workflows(summary: dict[str, Any]) -> str:
    """Return the makespans beside the critical paths, or "" if no workflow was measured."""
    if not (count := summary.get("workflows")):
        return ""
    words = f"{count:,} workflow{'s' * (count > 1)}: {_outcome(summary)}"
    if completed := summary["completed_workflows"]:
        mean = "mean " * (completed > 1)
        words += f", {mean}critical path {show_time(summary['mean_critical_path'])}"
        words += f", {mean}ratio {summary['mean_makespan_ratio']:,.2f}"
    if "workflows" in (alone := summary.get("baseline", {})):
        words += f". Without sharing: {_outcome(alone)}"
    return words


def _outcome(figures: dict[str, Any]) -> str:
    count, completed = figures["workflows"], figures["completed_workflows"]
    if not completed:
        return "none completed" if count > 1 else "it did not complete"
    makespan = f"{'mean ' * (completed > 1)}makespan {show_time(figures['mean_workflow_makespan'])}"
    return makespan if completed == count else f"only {completed:,} completed, with {makespan}"
