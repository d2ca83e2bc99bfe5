"""Parsers for the values in a table's cells.

Each parser takes a text that is not empty, and returns its value. For a bad text it raises
ValueError with the cause and the fix. Many logs write -1 for a value that is not known, so counts,
sizes and amounts accept -1.
"""

import re
from collections.abc import Callable
from contextlib import suppress

from peergrid.policies.model import units
from peergrid.scenarios.spec.fields import MAX_NUMBER, features
from . import host_names

MISSING = ["", "-", "na", "n/a", "#n/a", "null", "none", "unknown"]
_FLAGS = dict.fromkeys(["true", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "no", "n", "0", "0.0"], False
)


def count(text: str) -> float:
    if not re.fullmatch(r"\+?\d+(\.0*)?|-1(\.0*)?", text):
        raise ValueError(f"{text!r} is not a count: write a whole number, 1 or more")
    return float(text)


def amount(text: str) -> float:
    """Reads a count that may have a fraction, as where jobs share a GPU."""
    with suppress(ValueError):
        if (value := number(text)) >= 0 or value == -1:
            return value
    raise ValueError(f"{text!r} is not a count: write a number, 0 or more")


def duration(text: str) -> float:
    """Reads a duration. It also takes the form that Python and pandas write: `1 day, 2:00:00`."""
    return units.duration(re.sub(r"^(\d++) days?,? (?=\d+:)", r"\1-", text))


def time_limit(text: str) -> float | None:
    is_none = text.lower() in ("inf", "infinite", "unlimited", "partition_limit")
    return None if is_none else duration(text)


def names(text: str) -> list[str]:
    """Reads `a, b`, or a list as Python writes it."""
    return [name for part in _unlisted(text).split(",") if (name := part.strip())]


def wanted_features(text: str) -> str | None:
    return features(",".join(listed)) if (listed := names(text)) else None


def hosts(text: str) -> str | None:
    """Expands a list of hosts, and returns each name once, with commas between them."""
    return ",".join(dict.fromkeys(host_names.expand(_unlisted(text)))) or None


def _unlisted(text: str) -> str:
    """Removes the brackets and quotes from a list such as `['a', 'b']`."""
    return re.sub("['\"]", "", text[1:-1]) if text[0] + text[-1] in ("[]", "{}") else text


def number(text: str) -> float:
    with suppress(ValueError):
        if abs(value := float(text.replace("\N{MINUS SIGN}", "-"))) <= MAX_NUMBER:
            return value
    raise ValueError(f"{text!r} is not a number up to {MAX_NUMBER:g}: write like 10 or -2.5")


def money(text: str) -> float | None:
    return _unless_negative(number(text), text, "an amount")


def flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"{text!r} is neither true nor false")
    return _FLAGS[text.lower()]


def size(text: str) -> float | None:
    return _unless_negative(units.size(text), text, "a size")


def _unless_negative(value: float, text: str, what: str) -> float | None:
    if value < 0 and value != -1:
        raise ValueError(f"{text!r} is negative: write {what}, or leave the cell empty")
    return None if value < 0 else value


def requirements(text: str) -> str:
    """Turns `os=linux gpu` into the sorted lines `gpu=true` and `os=linux`."""
    terms = re.split(r"[\s,;]+", "=".join(map(str.strip, text.split("="))).strip(" ,;"))
    for term in terms:
        if not re.fullmatch(r"[^=<>!]+(=[^=]+)?", term):
            raise ValueError(f"{text!r} is not a list of attributes: write like os=linux gpu=true")
    return "\n".join(sorted(term if "=" in term else f"{term}=true" for term in terms))


def with_local_digits(
    parse: Callable[[str], float | None], delimiter: str
) -> Callable[[str], float | None]:
    """Wraps a parser to accept decimal commas and grouped digits, unless they are ambiguous.

    `1,234` is always refused. `1.234` is refused in a file with semicolons, since such files come
    from places where a point may group thousands.
    """

    def parse_local(text: str) -> float | None:
        may_be_grouped = re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", text)
        if may_be_grouped and (may_be_grouped[1] == "," or delimiter == ";"):
            raise ValueError(
                f"{text!r} could have thousands or decimals: "
                "save the column without thousands separators, and not with 3 decimals"
            )
        if re.fullmatch(r"\d{1,3}([\s']\d{3})+([.,]\d+)?", text):
            text = re.sub(r"[\s']", "", text)
        elif re.fullmatch(r"\d{1,3}(,\d{3}){2,}|\d{1,3}(,\d{3})+\.\d+", text):
            text = text.replace(",", "")
        elif re.fullmatch(r"\d{1,3}(\.\d{3}){2,}|\d{1,3}(\.\d{3})+,\d+", text):
            text = text.replace(".", "")
        return parse(re.sub(r"^(-?\d+),(\d+)", r"\1.\2", text))

    return parse_local
