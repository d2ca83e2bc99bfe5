"""Reads durations, sizes and rates, and writes amounts for people.

The results are in seconds, bytes, and bytes per second. Batch systems disagree on what the same
text means: `30` is thirty seconds to PBS and thirty minutes to Slurm, and `4g` is a power of ten to
Grid Engine and a power of two to the others. So the parsers take a `Dialect`. They raise ValueError
with a message that shows a valid form.
"""

import math
import re
from dataclasses import dataclass, replace

SECONDS = {
    name: seconds
    for names, seconds in {
        "us": 1e-6,
        "ms": 1e-3,
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": 86400,
        "w week weeks": 604800,
    }.items()
    for name in names.split()
}

# The quantifiers are possessive, so that a long text that nearly matches is refused quickly.
_NUMBER = r"\d++\.?\d*+(?:[eE][+-]?\d++)?|\.\d++"
_DECIMAL = r"\d++(?:\.\d++)?"
_PREFIX = "[kmgtpKMGTP]"
_SCALED = rf"(?P<number>{_NUMBER})\s*+(?:(?P<binary>{_PREFIX})i|(?P<decimal>{_PREFIX}))?"
_NUMBER_AND_UNIT = rf"({_NUMBER})\s*+([a-z]++)\s*+"


@dataclass(frozen=True)
class Dialect:
    """How one kind of input writes durations and sizes.

    `duration` is a pattern with the group `clock`, for numbers with colons between them, and
    perhaps the group `days`. `size` is a pattern with the group `number`. It may also have the
    group `binary` for a prefix in powers of 1,024, the group `decimal` for a prefix in powers of
    1,000, and the group `words` for a size in 8-byte words.
    """

    duration: str
    duration_error: str
    size: str
    size_error: str
    bare_seconds: int = 1  # A duration that is one number counts units of this length.
    bare_bytes: int = 1  # A size that has no prefix counts units of this size.
    # If this is true, the dialect also takes any plain number, and durations such as `1h30m`.
    is_free_form: bool = False


# This dialect is for scenario files, peergrid's own options, and job tables.
PLAIN = Dialect(
    duration=r"(?:(?P<days>\d+)-)?(?P<clock>\d+:[0-5]\d:[0-5]\d(?:\.\d+)?)",
    duration_error='is not a duration: write seconds, or like "90s", "5m", "2h", "7d"',
    size=f"{_SCALED}B",
    size_error='is not a size: write bytes, or like "500kB", "1.5GB", "2GiB"',
    is_free_form=True,
)
# This is for the memory of a submitted job, where `4G` means 4 GiB, as it does to batch systems.
SUBMIT = replace(
    PLAIN,
    size=rf"(?P<number>{_NUMBER})\s*+"
    rf"(?:(?P<binary>{_PREFIX})(?:iB)?|(?P<decimal>{_PREFIX})?B)",
)
# This is for Slurm's logs and configuration. LSF writes sizes in the same way.
SLURM = Dialect(
    duration=r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2}(?:\.\d+)?)",
    duration_error="is not one of Slurm's times, such as 30:00 or 2-12:00:00",
    size=rf"(?P<number>{_DECIMAL})(?P<binary>{_PREFIX})?",
    size_error="is not a size such as 4G",
    bare_seconds=60,
    bare_bytes=2**20,
)
# Slurm also shortens counts, such as 2K for 2,048 CPUs.
SLURM_COUNT = replace(SLURM, bare_bytes=1)
# This is for the options of sbatch, which takes no fractions.
SBATCH = replace(
    SLURM,
    duration=r"(?:(?P<days>\d+)-)?(?P<clock>\d+(?::\d+){0,2})",
    size=r"(?i)(?P<number>\d+)(?P<binary>[kmgt])?(?:i?b)?",
)
PBS = Dialect(
    duration=rf"(?P<clock>(?:\d+:){{0,3}}{_DECIMAL})",
    duration_error="is not a time limit such as 12:00:00",
    size=rf"(?i)(?P<number>{_DECIMAL})(?P<binary>{_PREFIX})?(?:b|(?P<words>w))?",
    size_error="is not a size such as 4gb",
)
# Grid Engine may leave any part of a duration empty, as in `2::`.
GRID_ENGINE = replace(
    PBS,
    duration=rf"(?P<clock>(?:-?(?:{_NUMBER}))?(?::(?:{_NUMBER})?){{0,3}})",
    size=r"(?P<number>\d+(?:\.\d*)?)(?:(?P<binary>[KMGT])|(?P<decimal>[kmgt]))?",
    size_error="is not a size such as 4G",
)


def duration(value: object, dialect: Dialect = PLAIN) -> float:
    """Returns the seconds that a number or a text stands for."""
    text = str(value).strip().lower()
    if dialect.is_free_form:
        if (number := _plain_number(value)) is not None:
            return number
        if (seconds := _sum_of_units(text)) is not None:
            return seconds
        if re.fullmatch(r"\d+:\d\d", text):
            raise ValueError(f"{value!r} could be hours or minutes: write HH:MM:SS")
    if not (match := re.fullmatch(dialect.duration, text)):
        raise ValueError(f"{value!r} {dialect.duration_error}")
    parts = [float(part or 0) for part in match["clock"].split(":")]
    lengths: tuple[int, ...]
    # After a count of days, the first number is always hours, as in `2-12`.
    if days := match.groupdict().get("days"):
        parts, lengths = [float(days), *parts], (86400, 3600, 60, 1)
    elif len(parts) == 1:
        lengths = (dialect.bare_seconds,)
    else:
        lengths = (86400, 3600, 60, 1)[-len(parts) :]
    return sum(part * length for part, length in zip(parts, lengths, strict=False))


def size(value: object, dialect: Dialect = PLAIN) -> float:
    """Returns the bytes that a number or a text stands for."""
    if dialect.is_free_form and (number := _plain_number(value)) is not None:
        return number
    if not (match := re.fullmatch(dialect.size, str(value).strip())):
        raise ValueError(f"{value!r} {dialect.size_error}")
    return _scaled(match, dialect.bare_bytes)


def rate(value: object) -> float:
    """Returns bytes per second. A capital B stands for bytes, and a small b for bits."""
    if (number := _plain_number(value)) is not None:
        return number
    for unit, bytes_each in (("B(?:/s|ps)", 1), ("b(?:it/s|/s|ps)", 1 / 8)):
        if match := re.fullmatch(_SCALED + unit, str(value).strip()):
            return _scaled(match) * bytes_each
    raise ValueError(f'{value!r} is not a rate: write like "40Mb/s" for bits or "5MB/s" for bytes')


def _plain_number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _sum_of_units(text: str) -> float | None:
    """Reads a duration such as `1h30m`, and returns None for any other text."""
    if not re.fullmatch(f"(?:{_NUMBER_AND_UNIT})+", text):
        return None
    parts = re.findall(_NUMBER_AND_UNIT, text)
    if not all(unit in SECONDS for _, unit in parts):
        return None
    return sum(float(number) * SECONDS[unit] for number, unit in parts)


def _scaled(match: re.Match[str], bare: int = 1) -> float:
    groups = match.groupdict()
    factor = bare
    for kind, base in (("binary", 1024), ("decimal", 1000)):
        if prefix := groups.get(kind):
            factor = base ** ("kmgtp".index(prefix.lower()) + 1)
    return float(groups["number"]) * factor * (8 if groups.get("words") else 1)


def show_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.3g} s"


def show_time(seconds: float | None) -> str:
    return "-" if seconds is None else show_duration(seconds)


def show_number(number: float | None) -> str:
    """Writes four significant digits, or all the digits before the point if those are more."""
    if number is None:
        return "-"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def show_share(share: float | None) -> str:
    if share is None:
        return "-"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")
