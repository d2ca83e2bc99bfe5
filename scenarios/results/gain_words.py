"""Puts the range of a gain into words, which the terminal and the reports share.

This file is separate from gain.py so that the command line can import it without polars.
"""

Gain = dict[str, float | None]  # It has the keys `low` and `high`.
AS_A_FACTOR = 200  # A rise of this many percent or more is easier to read as a factor.


def percentages(gain: Gain) -> tuple[int, int] | None:
    """Return both ends in whole percent, or None if no share can express the change."""
    low, high = gain["low"], gain["high"]
    return None if low is None or high is None else (round(100 * low), round(100 * high))


def is_wide(gain: Gain) -> bool:
    return len(set(percentages(gain) or ())) > 1


def effect(gain: Gain) -> str:
    """Return what the mean wait does, as in "would fall by 20% to 35%", or "" if it is unknown."""
    if not (ends := percentages(gain)):
        return ""
    low, high = ends
    if low == high == 0:
        return "would stay about the same"
    if low >= 0:
        return f"would fall by {_span(low, high)}"
    if -low >= AS_A_FACTOR:
        if high > 0:
            return f"could fall by {high}% or be {_factor(-low)} times as long"
        return f"would be {' to '.join(dict.fromkeys(map(_factor, (-high, -low))))} times as long"
    if high <= 0:
        return f"would rise by {_span(-high, -low)}"
    return f"could rise by {-low:,}% or fall by {high}%"


def _span(low: int, high: int) -> str:
    return f"{low:,}%" if low == high else f"{low:,}% to {high:,}%"


def _factor(rise: int) -> str:
    factor = 1 + rise / 100
    return f"{factor:,.0f}" if factor >= 10 else f"{factor:.2g}"


def of_sharing(gain: Gain) -> str:
    """Return the gain from sharing as a sentence without a full stop, or "" if it is unknown."""
    words = effect(gain)
    return words and f"With sharing, the mean wait {words}"
