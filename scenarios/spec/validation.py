"""Checks a document against a table of the schema, and puts the first problem in plain words."""

from copy import deepcopy
from functools import reduce
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from peergrid.scenarios.errors import InputError
from .fields import Table
from .keys import NOT_A_LIST

_Checked = TypeVar("_Checked", bound=Table)
_PLAIN_WORDS = {
    "missing": "is missing",
    "list_type": NOT_A_LIST,
    "model_type": "should be a table of keys",
}


def validated(schema: type[_Checked], document: dict[str, Any], source: str) -> _Checked:
    """Returns the checked table, or raises InputError with the first problem."""
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        problem = _strictest(schema, document, error.errors()[0])
        raise InputError(f"{source}: {_describe(problem, document)}") from None


def _strictest(
    schema: type[Table], document: dict[str, Any], problem: ErrorDetails
) -> ErrorDetails:
    """Finds the narrowest bound that a value breaks.

    A key may have a narrower range than its type has, but pydantic reports only the type's wider
    bound. So the document is checked again with the value set to the wider bound, which makes
    pydantic report the narrower bound.
    """
    bounds = [bound for name, bound in problem.get("ctx", {}).items() if name in ("le", "ge")]
    trial: Any = deepcopy(document)
    *parents, last = _path(problem) or [""]
    if not bounds or _step(table := reduce(_step, parents, trial), last) is None:
        return problem
    table[last] = bounds[0]
    try:
        schema.model_validate(trial)
    except ValidationError as error:
        for narrower in error.errors():
            if narrower["loc"] == problem["loc"] and narrower["type"] != "value_error":
                return {**narrower, "input": problem["input"]}
    return problem


def _path(problem: ErrorDetails) -> list[str | int]:
    """Returns the keys that lead to a problem, without the parts that the user did not write.

    The parts that are left out are the tags of unions, such as `<file>`, and the key `*`. That key
    stands for all sites, and is added when `lend` is given as one value.
    """
    return [part for part in problem["loc"] if not str(part).startswith(("<", "*"))]


def _describe(problem: ErrorDetails, document: dict[str, Any]) -> str:
    """Describes a problem in the form `site.north.nodes: cause`.

    A table in a list, such as a site, is shown by its name, or by its number if it has no name.
    """
    key, table = [], document
    for part in _path(problem):
        table = _step(table, part)
        is_named = isinstance(part, int) and isinstance(table, dict) and "name" in table
        key.append(str(table["name"] if is_named else part + 1 if isinstance(part, int) else part))
    if problem["type"] == "value_error":
        cause = str(problem["ctx"]["error"])
    else:
        wanted = problem["msg"].removeprefix("Input ")
        cause = _PLAIN_WORDS.get(problem["type"], f"{wanted}, not {problem['input']!r}")
    return f"{'.'.join(key)}: {cause}" if key else cause


def _step(table: Any, part: str | int) -> Any:
    try:
        return table[part]
    except (LookupError, TypeError):
        return None
