"""Makes file names that are safe in any file system, shell and LaTeX document."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

LONGEST_STEM = 90


def file_stems(titles: Sequence[str]) -> list[str]:
    """Return a file name, without its extension, for each title.

    The names are distinct even on a file system that ignores case. Reordering different titles does
    not change their names.
    """
    stems = list(map(_plain_stem, titles))
    uses, seen = Counter(stems), Counter[str]()
    for place, title in enumerate(titles):
        if uses[stems[place]] > 1 or not title.isascii():
            seen[title] += 1
            mark = hashlib.sha256(ascii((title, seen[title])).encode()).hexdigest()[:8]
            stems[place] += f"--{mark}"
    return stems


def _plain_stem(title: str) -> str:
    letters = unicodedata.normalize("NFKD", title.casefold())
    words = re.findall(r"[a-z0-9]+", "".join(c for c in letters if not unicodedata.combining(c)))
    return "-".join(words)[:LONGEST_STEM].rstrip("-")
