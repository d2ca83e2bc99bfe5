"""Turns the waits under two models into the range of a gain.

A *gain* is the share by which a change makes the mean wait fall. It is negative if the wait rises.
The *plain* model is the scenario as it is. In the *delayed* model, the holds and outages that the
logs show stay as they were. The range spans the gains under both models. It is then widened for
three things that both models lack: holds that the logs do not show, jobs that escape their home's
caps, and unknown scheduling rules. docs/concepts/trust.md gives the reason for each allowance.
"""

from collections.abc import Iterator

import polars as pl

from peergrid.policies.model.units import show_time
from peergrid.scenarios.columns import column_or
from peergrid.scenarios.errors import some
from peergrid.scenarios.setup.delays import JOB_KEY, Delays, job_keys
from peergrid.scenarios.setup.setup import Setup
from peergrid.scenarios.setup.waiting.schedule import PATIENCE
from .changes import BETTER_OFF
from .gain_words import Gain, effect, is_wide
from .trust import SITES_EXPLAINED

UNCHECKED = "That is the model's figure. No recorded waits show how far off it may be."
NO_RANGE = "There is no range for the gain"
AS_MUCH = 0.9  # One saving is about as large as another if it is at least this share of the other.
NO_WAIT = 1  # A mean wait of under this many seconds is only the time that messages take.

_BEFORE, _AFTER, _RECORDED, _HOLD = map(pl.col, ("before", "after", "recorded", "hold"))


def paired(before: Setup, waits: pl.Series, after: Setup, later: pl.Series) -> pl.DataFrame:
    """Return the jobs of `before`, with their waits in the columns `before` and `after`."""
    if before.jobs["home", "name"].equals(after.jobs["home", "name"]):
        return pl.DataFrame({"before": waits, "after": later})
    changed = job_keys(after).with_columns(after=later)
    jobs = job_keys(before).join(changed, JOB_KEY, "left", maintain_order="left")
    return jobs.select(before=waits, after="after")


def plain_gain(waits: pl.DataFrame) -> Gain:
    """Return the gain of one model as a range of no width."""
    return _range(list(_gain(waits)))


def gain_range(
    logged: pl.DataFrame, plain: pl.DataFrame, delayed: pl.DataFrame, is_as_logged: bool
) -> Gain:
    """Return the range of a gain.

    `logged` is `Delays.jobs`, with the further column `may_escape`. That is true of a job which the
    change lets run at another site, away from its home's caps. `plain` and `delayed` have the same
    jobs, as `paired` returns them. `is_as_logged` says that no site shares jobs before the change,
    so that the waits then can be compared with the recorded ones.
    """
    gains = list(_gain(plain))
    jobs = logged.hstack(delayed).with_columns(
        _HOLD.fill_null(0), plain=plain["after"], unseen=_unseen_share()
    )
    jobs = jobs.drop_nulls(["before", "after"])
    for gain in _gain(jobs):
        saved = (_BEFORE - _AFTER) * (1 - pl.col("unseen"))
        least = jobs.select(saved.sum() / _BEFORE.sum()).item() if gain else 0
        escaped = jobs.select((pl.col("limit") * pl.col("may_escape")).sum()).item()
        most = _with_caps_escaped(jobs, escaped) if escaped else gain
        error = _error(jobs) if is_as_logged else 0
        gains += [bound for own in (gain, least, most) for bound in _within(own, error)]
    return _range(gains)


def _gain(waits: pl.DataFrame) -> Iterator[float]:
    """Yield the gain of the jobs that ran both times. A rise from no wait at all yields nothing."""
    before, after = waits.drop_nulls(["before", "after"]).select(_BEFORE, _AFTER).mean().row(0)
    if before is not None and max(before, after) < NO_WAIT:
        yield 0.0
    elif before:
        yield 1 - after / before


def _range(gains: list[float]) -> Gain:
    if not gains:
        return {"low": None, "high": None}
    return {"low": round(min(gains), 6), "high": round(max(gains), 6)}


def _unseen_share() -> pl.Expr:
    """Return the share of a site's recorded queueing that was probably a hold.

    A hold shows in full only if the job starts as soon as it ends. The jobs that had to queue are
    taken to have been held for as long, on average, as the jobs that did not.
    """
    queued, hold = _RECORDED - _HOLD, _HOLD.filter(pl.col("limit") == 0)
    usual = _HOLD.filter(pl.col("limit") == 0, queued < PATIENCE).mean()
    share = (usual * hold.count() - hold.sum()) / queued.sum()
    return share.fill_nan(0).fill_null(0).clip(0, 1).over("site")


def _error(jobs: pl.DataFrame) -> float:
    """Return the share of the waiting on which the delayed model and the logs disagree, job by job.

    A large share points to rules that the model lacks, such as priorities, or to misread delays.
    """
    recorded = _RECORDED.fill_null(_BEFORE)
    disputed, most = jobs.select(
        (_BEFORE - recorded).abs().sum(), most=pl.max_horizontal(_BEFORE, recorded).sum()
    ).row(0)
    return float(disputed / most) if most else 0


def _within(gain: float, error: float) -> tuple[float, float]:
    """Return two bounds on a gain, given that the share `error` of the waiting is in doubt.

    A change removes some of the waiting, and the rest stays. The low bound assumes that this share
    of the removed waiting is not real. The high bound assumes the same of the waiting that stays.
    For a negative gain, the rise in the wait is shrunk for one bound and enlarged for the other.
    """
    kept = max(1 - error, 1e-3)
    if gain <= 0:
        return gain * kept, gain / kept
    goes, stays = gain, 1 - gain
    return goes * kept / (goes * kept + stays), goes / (goes + stays * kept)


def _with_caps_escaped(jobs: pl.DataFrame, escaped: float) -> float:
    """Return the gain if sharing removes `escaped` seconds of waiting at caps.

    Even then, jobs wait at least as long as in the plain model, and for their other holds.
    """
    least = pl.col("plain").fill_null(_AFTER).sum() + _HOLD.sum() - escaped
    after = pl.max_horizontal(_AFTER.sum() - escaped, least).clip(upper_bound=_AFTER.sum())
    return float(jobs.select(1 - after / _BEFORE.sum()).item())


def notes_on(gain: Gain, plain: Gain, setup: Setup, delays: Delays | None) -> list[str]:
    """Return the sentences that go with a range: what it rests on, and what would narrow it."""
    if not effect(gain):
        return []
    if delays is None:
        return [UNCHECKED]
    if not is_wide(gain):
        return []
    limit, hold = delays.jobs.select(pl.sum("limit", "hold")).row(0)
    is_held = pl.lit(delays.jobs["hold"] > delays.jobs["limit"])
    has_eligible = column_or("held", None).is_not_null()
    lacks_eligible = setup.jobs.select((is_held & ~has_eligible).any()).item()
    shown = {"holds": hold > limit, "limits": limit > 0, "outages": bool(delays.outages)}
    rules = {"limits": shown["limits"], "down time": shown["outages"], "priorities": True}
    remedy = (
        "dump the field Eligible, and " * lacks_eligible + f"state each site's {_listed(rules)}"
    )
    return [
        f"The range allows for the {_listed(shown | {'order of jobs': True})} in the logs. "
        "The waits shown come from the plain model, which makes no such allowance."
        + (f" In that model, the mean {effect(plain)}." if effect(plain) else ""),
        _how_to_narrow(setup, remedy),
    ]


def _how_to_narrow(setup: Setup, remedy: str) -> str:
    collected, logged = setup.diagnostics.collected, [setup.grid.names[n] for n in setup.waiting]
    if others := [name for name in logged if name not in collected]:
        where = f" for {some(others)}" if collected else ""
        return f"To narrow the range, {remedy}. On Slurm, peergrid collect gathers all that{where}."
    if partial := [name for name in logged if not collected[name]]:
        return f"To narrow the range, fill the gaps that the notes name for {some(partial)}."
    return (
        "The model already has the settings that were collected. To narrow the range, state any "
        "rules that they lack, such as limits or priorities that have since changed."
    )


def _listed(names: dict[str, bool]) -> str:
    *others, last = (name for name, is_named in names.items() if is_named)
    return f"{', '.join(others)} and {last}" if others else last


def sites_that_gain(
    setup: Setup, alone: pl.Series, shared: pl.Series, names: list[str]
) -> list[str]:
    """Return those of the named sites whose mean wait is noticeably shorter with sharing."""
    means = _site_means(setup, names, alone=alone, wait=shared)
    return means.filter(BETTER_OFF)["site"].to_list()


def partitions_note(
    setup: Setup, alone: pl.Series, shared: pl.Series, opened: pl.Series, names: list[str]
) -> list[str]:
    """Name any of these sites that would gain as much by opening their partitions as by sharing."""
    means = _site_means(setup, names, alone=alone, shared=shared, opened=opened)
    saved_by = {way: pl.col("alone") - pl.col(way) for way in ("opened", "shared")}
    return [
        f"{site} would gain about as much, or more, from its own idle partitions. If its jobs "
        f"could use all its nodes, they would wait {show_time(own)} alone, against "
        f"{show_time(away)} with sharing."
        for site, _, away, own in means.filter(saved_by["opened"] >= AS_MUCH * saved_by["shared"])
        .head(SITES_EXPLAINED)
        .rows()
    ]


def _site_means(setup: Setup, names: list[str], **waits: pl.Series) -> pl.DataFrame:
    """Return each named site's mean waits, over the jobs that ran in all the runs."""
    jobs = job_keys(setup).select("site", **waits).drop_nulls().filter(pl.col("site").is_in(names))
    return jobs.group_by("site", maintain_order=True).mean()
