"""The values in a job table's cells. Each parser raises ValueError with the cause and the fix."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from peergrid.scenarios import units
from peergrid.scenarios.read.spec.fields import MAX_NUMBER

MISSING = ["", "-", "na", "n/a", "#n/a", "null", "none", "unknown"]
_FLAGS = dict.fromkeys(["true", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "no", "n", "0", "0.0"], False
)


def is_date(text: str) -> bool:
    return bool(re.match(r"\d{4}-\d\d-\d\d|\d{1,4}[/.]\d\d?[/.]\d{1,4}(\s|$)", text))


def date(text: str) -> float:
    """Seconds since 1970. A time without a zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(text.removesuffix("UTC").strip())
    except ValueError:
        raise ValueError(
            f"{text!r} is not an ISO date, as this column's dates must be: "
            "write like 2024-01-31 17:05:00"
        ) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def count(text: str) -> float:
    if not re.fullmatch(r"\+?\d+(\.0*)?|-1(\.0*)?", text):
        raise ValueError(f"{text!r} is not a number of CPUs: write a whole number, 1 or more")
    return float(text)


def number(text: str) -> float:
    with suppress(ValueError):
        if abs(value := float(text.replace("\N{MINUS SIGN}", "-"))) <= MAX_NUMBER:
            return value
    raise ValueError(f"{text!r} is not a number up to {MAX_NUMBER:g}: write like 10 or -2.5")


def money(text: str) -> float | None:
    amount = number(text)
    if amount < 0 and amount != -1:
        raise ValueError(f"{text!r} is negative: write an amount, or leave the cell empty")
    return None if amount < 0 else amount


def flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"{text!r} is neither true nor false")
    return _FLAGS[text.lower()]


def size(text: str) -> float | None:
    amount = units.size(text)
    if amount < 0 and amount != -1:
        raise ValueError(f"{text!r} is negative: write a size, or leave the cell empty")
    return None if amount < 0 else amount


def binary_size(amount: str, prefix: str) -> float:
    """Batch systems count in powers of 1,024."""
    return float(amount) * float(1024 ** " kmgtp".index(prefix.lower() or " "))


def requirements(text: str) -> str:
    """`os=linux gpu` as the sorted lines `gpu=true` and `os=linux`."""
    terms = re.split(r"[\s,;]+", re.sub(r"\s*=\s*", "=", text).strip(" ,;"))
    for term in terms:
        if not re.fullmatch(r"[^=<>!]+(=[^=]+)?", term):
            raise ValueError(f"{text!r} is not a list of attributes: write like os=linux gpu=true")
    return "\n".join(sorted(term if "=" in term else f"{term}=true" for term in terms))


def with_local_digits(
    parse: Callable[[str], float | None], delimiter: str
) -> Callable[[str], float | None]:
    """Accept decimal commas and grouped digits where they can mean only one thing."""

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
