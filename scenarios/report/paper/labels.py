"""Converts plotly's text and colours to the forms that matplotlib takes."""

import re
from html import unescape
from textwrap import fill
from typing import Any

from peergrid.scenarios.errors import printable

LONGEST_NAME = 40


def plain(markup: object) -> str:
    """Users' words are escaped in a figure, so any tag is the figure's own."""
    lines = re.split(r"<br\s*/?>", str(markup))
    return "\n".join(one_line(unescape(re.sub(r"<[^>]*>", "", line))) for line in lines)


def one_line(words: str) -> str:
    """Without the characters that XML or UTF-8 cannot hold."""
    return re.sub(r"[\n\ud800-\udfff\ufffe\uffff]", "?", printable(words))


def short(name: str, most: int = LONGEST_NAME) -> str:
    """Long names often differ only at one end, so the middle goes."""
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
