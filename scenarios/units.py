"""Durations, sizes and rates as people write them, in seconds, bytes and bytes per second."""

import math
import re

_NUMBER = r"(\d++\.?\d*+(?:[eE][+-]?\d++)?|\.\d++)"  # possessive, or a near miss takes for ever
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
_PREFIXES = "kmgtp"


def duration(value: object) -> float:
    if (plain := _plain(value)) is not None:
        return plain
    text = str(value).strip().lower()
    if clock := re.fullmatch(r"(?:(\d+)-)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)", text):
        days, hours, minutes, seconds = (float(part or 0) for part in clock.groups())
        return days * 86400 + hours * 3600 + minutes * 60 + seconds
    if re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"{value!r} could be hours or minutes: write HH:MM:SS")
    part = rf"{_NUMBER}\s*+([a-z]++)\s*+"
    if re.fullmatch(f"(?:{part})+", text):
        parts = re.findall(part, text)
        if all(unit in SECONDS for _, unit in parts):
            return sum(float(number) * SECONDS[unit] for number, unit in parts)
    raise ValueError(f'{value!r} is not a duration: write seconds, or like "90s", "5m", "2h", "7d"')


def size(value: object) -> float:
    if (plain := _plain(value)) is not None:
        return plain
    if (amount := _scaled(str(value), "B")) is not None:
        return amount
    raise ValueError(f'{value!r} is not a size: write bytes, or like "500kB", "1.5GB", "2GiB"')


def rate(value: object) -> float:
    if (plain := _plain(value)) is not None:
        return plain
    for unit, bytes_each in (("B(?:/s|ps)", 1), ("b(?:it/s|/s|ps)", 1 / 8)):
        if (amount := _scaled(str(value), unit)) is not None:
            return amount * bytes_each
    raise ValueError(f'{value!r} is not a rate: write like "40Mb/s" for bits or "5MB/s" for bytes')


def show_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds * 1000:.3g} ms" if 0 < seconds < 0.9995 else f"{seconds:.3g} s"


def show_time(seconds: float | None) -> str:
    return "-" if seconds is None else show_duration(seconds)


def show_number(number: float | None) -> str:
    """With four significant digits, or all that come before the point."""
    if number is None:
        return "-"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number:.4g}"


def show_share(share: float | None) -> str:
    if share is None:
        return "-"
    return ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def _plain(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _scaled(text: str, unit: str) -> float | None:
    match = re.fullmatch(rf"\s*+{_NUMBER}\s*+(?:((?i:[{_PREFIXES}]))(i?))?{unit}\s*", text)
    if not match:
        return None
    number, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix.lower()) + 1 if prefix else 0
    return float(number) * float((1024 if binary else 1000) ** power)
