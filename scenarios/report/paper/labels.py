"""Converts plotly's text and colours to the forms that matplotlib takes."""

import re
from html import unescape
from textwrap import fill
from typing import Any

from peergrid.scenarios.errors import printable

LONGEST_NAME = 40


def plain(markup: object) -> str:
    """Turn plotly's markup into plain text.

    Users' text is escaped in a figure, so removing the tags loses none of it.
    """
    lines = re.split(r"<br\s*/?>", str(markup))
    return "\n".join(one_line(unescape(re.sub(r"<[^>]*>", "", line))) for line in lines)


def one_line(words: str) -> str:
    """Return the text on one line, with any character that XML or UTF-8 cannot hold replaced."""
    return re.sub(r"[\n\ud800-\udfff\ufffe\uffff]", "?", printable(words))


def short(name: str, most: int = LONGEST_NAME) -> str:
    """Shorten a name by cutting out its middle, since long names often differ only at one end."""
    half = most // 2
    lines = name.split("\n")
    return "\n".join(s if len(s) <= most else f"{s[: half - 1]}…{s[-half:]}" for s in lines)


def title_of(part: dict[str, Any], width: int) -> str:
    title = part.get("title") or ""
    words = plain(title.get("text", "") if isinstance(title, dict) else title)
    return wrapped(words, width)


def wrapped(words: str, width: int) -> str:
    return "\n".join(fill(line, width) for line in words.split("\n"))


def colour(css: Any) -> Any:
    if isinstance(css, list | tuple):
        return list(map(colour, css))
    if found := re.fullmatch(r"rgba?\((.*)\)", css):
        numbers = list(map(float, found[1].split(",")))
        return (*(number / 255 for number in numbers[:3]), *numbers[3:])
    return css
