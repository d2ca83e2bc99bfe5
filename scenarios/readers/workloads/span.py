"""Where a log's work begins, after the stragglers that were submitted long before the rest."""

import numpy as np
import polars as pl

RECORDED_END = pl.sum_horizontal("^(submit|wait|runtime|suspended)$")

_DUMP_LEAD, _STRAY_LEAD = 6 * 3600, 86_400  # the least time by which stragglers come early
_STRAY_JOBS, _STRAY_TIME = 0.05, 0.1  # as shares of the log


def span_begins(jobs: pl.DataFrame) -> float | None:
    """The moment at which the rate of submissions most likely steps up, if it plainly does.

    A dump of a span has only those older jobs that lasted into it, so its step comes no later than
    its first end. Other logs may open with a few stray jobs that ended long before the rest came.
    Since those could be an ordinary quiet spell, it takes a much larger step to set them apart.
    """
    if len(jobs) < 3:
        return None
    submits = np.sort(jobs["submit"].to_numpy())
    first_end = jobs.select(RECORDED_END.min()).item()
    latest = max(first_end, submits[int(_STRAY_JOBS * len(submits))])
    moments = np.append(submits[submits <= latest], first_end)
    older = np.searchsorted(submits, moments)
    lead, span = moments - submits[0], max(submits[-1], first_end) - moments
    newer = len(submits) - older
    expected = newer * lead / np.maximum(span, 1)  # older jobs, had the rate been the same
    is_dump = (moments <= first_end) & (lead >= _DUMP_LEAD) & (expected >= 20 + 3 * older)
    are_strays = (lead >= np.maximum(_STRAY_LEAD, _STRAY_TIME * span)) & (
        expected >= 20 + 10 * older
    )
    is_plain = (is_dump if is_dump.any() else are_strays) & (newer >= 2) & (span > 0)
    if not is_plain.any():
        return None
    older, newer, lead, span = (values[is_plain] for values in (older, newer, lead, span))
    likelihood = older * np.log(older / lead) + newer * np.log(newer / span)
    return float(moments[is_plain][likelihood.argmax()])
