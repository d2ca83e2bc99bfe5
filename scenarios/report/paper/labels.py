"""Makes users' text fit for a title or a cell in a file."""

import re

from peergrid.scenarios.errors import printable


def one_line(words: str) -> str:
    """Return the text on one line, with any character that XML or UTF-8 cannot hold replaced."""
    return re.sub(r"[\n\ud800-\udfff\ufffe\uffff]", "?", printable(words))
