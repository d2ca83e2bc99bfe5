"""A job's `--constraint`, as alternatives that each of its nodes must meet."""

import re
from collections.abc import Iterator

import polars as pl

from peergrid.scenarios.readers.workloads.runs import Remarks

_TOKEN = re.compile(r"\*\d{1,9}|[&,|()\[\]*]|[^&,|()\[\]*\s]+")
_CLOSERS = {"(": ")", "[": "]"}
_MAX_TOKENS = _MAX_CHOICES = 256
_LOOSENED = (
    "Constraints that count nodes, or want them all alike, are loosened to what any one of their "
    "nodes may have"
)
_UNREAD = "the Constraints cannot be read, and are left out"
_Choices = list[tuple[str, ...]]


def features(constraints: pl.Series, nodes: pl.Series, remarks: Remarks) -> pl.Series:
    if not constraints.count():
        return constraints
    asked = pl.DataFrame({"text": constraints, "nodes": nodes.fill_null(1)})
    known = pl.DataFrame(
        [(*pair, *_features(*pair)) for pair in asked.drop_nulls().unique().rows()],
        {**asked.schema, "features": pl.String, "remark": pl.String},
        orient="row",
    )
    found = asked.join(known, ["text", "nodes"], "left", maintain_order="left")
    for remark in (_LOOSENED, _UNREAD):
        remarks.about(found["remark"] == remark, remark)
    return found["features"]


def _features(text: str, nodes: float) -> tuple[str | None, str | None]:
    tokens = _TOKEN.findall(text.strip("\"'"))
    if tokens in ([], ["(", "null", ")"]):
        return None, None
    counts = [int(token[1:]) for token in tokens if token[0] == "*" and token[1:]]
    try:
        if len(tokens) > _MAX_TOKENS:
            raise ValueError
        choices = _choices(iter(tokens), None, sum(counts) >= nodes)
    except ValueError:
        return None, _UNREAD
    is_loose = nodes > 1 and ("[" in tokens or any(count < nodes for count in counts))
    joined = "|".join(map("&".join, choices)) if all(choices) else None
    return joined, _LOOSENED if is_loose else None


def _choices(tokens: Iterator[str], closer: str | None, counts_cover: bool) -> _Choices:
    """Slurm reads from left to right: `&` binds no tighter than `|`."""
    choices: _Choices = [()]
    operator: str | None = "&"
    while operator != closer:
        token = next(tokens, "&")
        if operator not in ("&", ",", "|") or token[0] in "&,|)]*":
            raise ValueError
        term: _Choices = (
            _choices(tokens, _CLOSERS[token], counts_cover) if token in _CLOSERS else [(token,)]
        )
        following = next(tokens, None)
        if following and following[0] == "*" and following[1:]:
            following = next(tokens, None)
            if not counts_cover:  # some of its nodes need not have it
                term = [()]
            elif closer == "]" and choices != [()]:  # each count is of other nodes
                operator = "|"
        if operator == "|":
            choices = [*choices, *term]
        else:
            choices = [tuple(dict.fromkeys(a + b)) for a in choices for b in term]
        if len(choices := list(dict.fromkeys(choices))) > _MAX_CHOICES:
            raise ValueError
        operator = following
    return choices
