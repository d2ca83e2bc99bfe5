"""A calibration in words. Every figure is from the unseen part of the log."""

from peergrid.scenarios.results.fit import GOOD, POOR, ROUGH, factor
from peergrid.scenarios.units import show_duration, show_share, show_time
from .calibration import Calibration, Judgement

HEADINGS = ("unseen part", "mean wait", "median", "90th percentile", "jobs that ran", "verdict")
_FIGURES = ("wait", "median", "p90")
_VERDICTS = (GOOD, ROUGH, POOR)
_NOTICEABLE = 1.1  # a factor between two mean waits


def method(fitted: Calibration) -> str:
    given_up = f" ({fitted.given_up} given up, for long queues)" if fitted.given_up else ""
    untried = (
        f" This log's queue is too long to try every kind of {', '.join(fitted.too_costly)}: "
        "more --trials allow more."
    )
    return (
        f"Chosen by {fitted.trials} trials{given_up} on jobs from before "
        f"{show_duration(fitted.until)}, and judged on the later ones."
        + untried
        * bool(fitted.too_costly)
    )


def rows(fitted: Calibration) -> list[list[str]]:
    fits = {"before": fitted.before, "after": fitted.after}
    table = [[label, *_cells(fit)] for label, fit in fits.items()]
    known = [fit for fit in fits.values() if fit]
    if not known:
        return table
    fullest = max(known, key=lambda fit: fit["jobs"])
    recorded = (show_time(fullest[f"recorded_{figure}"]) for figure in _FIGURES)
    return [["recorded", *recorded, f"{fullest['jobs']:,}", ""], *table]


def conclusion(fitted: Calibration) -> str:
    before, after = fitted.before, fitted.after
    if after is None:
        return (
            "Calibration did not help: on the unseen part the queue grew too long to simulate, "
            "so there is no verdict. Do not rely on these settings."
        )
    doubt = " The fit is poor, so gains at this site cannot be trusted." * (
        after["verdict"] == POOR
    )
    if not fitted.keys and after["verdict"] == GOOD:
        return "Calibration was not needed: the settings fit as they were."
    if not fitted.keys:
        return (
            f"Calibration did not help: nothing that was tried fitted the first part better.{doubt}"
        )
    if before is None:
        return f"The settings as they were made too long a queue to simulate and compare.{doubt}"
    if _is_better(after, before):
        if after["verdict"] == ROUGH:
            return "Calibration helped, but the fit is only rough."
        return f"Calibration {'came closer' if doubt else 'helped'}.{doubt}"
    how = "worse than" if _is_better(before, after) else "no better than"
    return f"Calibration did not help: the unseen part fits {how} before.{doubt}"


def _cells(fit: Judgement | None) -> list[str]:
    if fit is None:
        return ["-", "-", "-", "-", "given up"]
    waits = (show_time(fit[f"simulated_{figure}"]) for figure in _FIGURES)
    return [*waits, show_share(1 - fit["left_out_share"]), fit["verdict"]]


def _is_better(one: Judgement, other: Judgement) -> bool:
    """By its verdict, or else by its mean wait, unless that comes of running fewer jobs."""
    if one["verdict"] != other["verdict"]:
        return _VERDICTS.index(one["verdict"]) < _VERDICTS.index(other["verdict"])
    if not (one["jobs"] and other["jobs"]) or one["jobs"] < 0.99 * other["jobs"]:
        return bool(one["jobs"] > other["jobs"])
    return factor(one, "wait") * _NOTICEABLE < factor(other, "wait")
