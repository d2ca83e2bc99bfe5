"""Checks `[grid.params]` against a protocol's `Params`, as any other table is checked."""

from dataclasses import MISSING, fields
from typing import Annotated, Any, get_type_hints

from pydantic import Field, create_model

from peergrid.policies.protocols.own.views import Seconds
from peergrid.scenarios.errors import InputError
from peergrid.scenarios.spec.fields import NOT_A_FLAG, Duration, Table
from peergrid.scenarios.spec.loading import validated
from peergrid.scenarios.spec.schema import Scenario

_OUR_TYPES: list[tuple[Any, Any]] = [
    (Seconds, Duration),
    (Seconds | None, Duration | None),
    (int, Annotated[int, NOT_A_FLAG]),
    (float, Annotated[float, NOT_A_FLAG]),
]


def params_of(kind: Any, scenario: Scenario) -> object:
    if "__dataclass_fields__" not in vars(kind):
        raise InputError("its Params should be a dataclass: put @dataclass above it")
    hints = get_type_hints(kind, include_extras=True)
    keys: dict[str, Any] = {}
    # A default may be written as a scenario would, such as "5m".
    stated = {f.name: f.default for f in fields(kind) if f.init and isinstance(f.default, str)}
    stated |= scenario.grid.params or {}
    for number, field in enumerate(field for field in fields(kind) if field.init):
        hint = next((b for a, b in _OUR_TYPES if a == hints[field.name]), hints[field.name])
        is_needed = field.default is field.default_factory is MISSING
        # Under an alias, a key may have any name, even one that pydantic uses itself.
        keys[f"key{number}"] = hint, Field(... if is_needed else None, alias=field.name)
    params = create_model("params", __base__=Table, **keys)
    grid = create_model("grid", __base__=Table, params=(params, ...))
    whole = create_model("scenario", __base__=Table, grid=(grid, ...))
    checked: Any = validated(whole, {"grid": {"params": stated}}, scenario.source)
    given = checked.grid.params
    try:
        return kind(**{keys[key][1].alias: getattr(given, key) for key in given.model_fields_set})
    except ValueError as error:  # from its `__post_init__`
        raise InputError(f"{scenario.source}: grid.params: {error}") from None
