"""What a reader must know before a sweep's figures: a poor fit, doubts, unsettled windows."""

from collections.abc import Iterator, Sequence

from peergrid.scenarios.results.fit import GOOD, POOR, ROUGH, UNKNOWN
from peergrid.scenarios.results.idle_sites import sites_without_jobs
from peergrid.scenarios.results.rivals import WHOLE_WAIT, name_of
from peergrid.scenarios.units import show_time
from .settling import TOLERANCE, settledness
from .sweep import Sweep

VARIANTS_NAMED = 6


def doubts_about(sweep: Sweep) -> list[str]:
    """With windows, the fit is that of the whole run."""
    doubts = tuple(f"The gain cannot be trusted: {doubt}." for doubt in sweep.doubts)
    fits = [fit for fit in _fits(sweep, POOR) if not fit.endswith(doubts)]
    return [*_first(fits, "have a poor fit"), *doubts]


def fit_to_logs(sweep: Sweep) -> tuple[str, list[str]]:
    """The worst verdict on the fit to the logs, with its words. `doubts_about` has a poor one's."""
    for verdict in (POOR, ROUGH, GOOD, UNKNOWN):
        if lines := list(_fits(sweep, verdict)):
            return verdict, [] if verdict == POOR else _first(lines, "are like them")
    return UNKNOWN, []


def idle_sites(sweep: Sweep) -> list[str]:
    runs = sweep.wholes or sweep.runs
    lines = dict.fromkeys(sites_without_jobs(run.trial.summary) for run in runs if run.trial)
    return _first(list(filter(None, lines)), "have sites without jobs")


def unsettled_windows(sweep: Sweep) -> list[str]:
    lines = _first(list(_unsettled(sweep)), "have windows that are not settled")
    mended = (
        "A window that is not settled takes its waits, responses and lost jobs from the whole run. "
        "Its other figures depend on where it starts: lengthen workload.warm_up."
    )
    return [*lines, mended] if lines else []


def _fits(sweep: Sweep, verdict: str) -> Iterator[str]:
    """One line for each headline with this verdict. Variants are named if others differ."""
    runs = [*(sweep.wholes or sweep.runs), *sweep.checks]
    trusts = [(run, run.trial.summary.get("trust")) for run in runs if run.trial]
    verdicts = {trust["verdict"] for _, trust in trusts if trust} - {UNKNOWN}
    headlines: dict[str, str] = {}
    for run, trust in trusts:
        if trust and trust["verdict"] == verdict and trust["headline"]:
            headlines.setdefault(name_of(dict(run.variant.label)), trust["headline"])
    is_alike = verdicts <= {verdict} and len(set(headlines.values())) == 1
    for headline in dict.fromkeys(headlines.values()):
        name = next(name for name, own in headlines.items() if own == headline)
        yield headline if is_alike or not name else f"With {name}: {headline}"


def _unsettled(sweep: Sweep) -> Iterator[str]:
    for whole in sweep.wholes:
        name = name_of(dict(whole.variant.label))
        opening = f"With {name}, " if name else "Here "
        if not whole.trial:
            yield f"{opening}no window is known to be settled, as the whole run failed."
            continue
        waits = {
            run.window: (run.trial.summary["mean_wait"], found[WHOLE_WAIT])
            for run in sweep.runs
            if run.whole is whole and run.trial and not (found := settledness(run))["is_settled"]
        }
        if waits:
            worst = max(waits, key=lambda at: abs((waits[at][0] or 0) - (waits[at][1] or 0)))
            own, in_whole = map(show_time, waits[worst])
            which = f"windows {', '.join(map(str, waits))} are" if waits.keys() - {worst} else ""
            yield (
                f"{opening}{which or f'window {worst} is'} not settled (over {TOLERANCE:.0%} off): "
                f"the jobs of window {worst} wait {own} in its own run, "
                f"but {in_whole} in the whole run, "
                f"whose mean wait is {show_time(whole.trial.summary['mean_wait'])}."
            )


def _first(lines: Sequence[str], what: str) -> list[str]:
    more = len(lines) - VARIANTS_NAMED
    return [*lines[:VARIANTS_NAMED], *([f"{more:,} more variants {what}."] * (more > 0))]
