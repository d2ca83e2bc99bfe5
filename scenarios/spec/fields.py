"""The kinds of value that scenario keys take, such as durations, sizes, counts and names.

Every kind has bounds, so that a wrong value is refused here with the name of its key, and cannot
overflow later in a run.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    PlainSerializer,
    SerializationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from peergrid.policies.model import matching, units
from peergrid.scenarios.errors import unknown
from .in_memory import MemoryFile

MAX_SECONDS = 1e10  # This is over 300 years, and it keeps microseconds within 64 bits.
MAX_BYTES = 1e18
MAX_NUMBER = 1e12
MAX_JOBS = 100_000_000
MAX_SITES = 100_000

MAX_ALTERNATIVES = 256
_MAX_BRACKETS = 50
_Alternatives = list[list[str]]


class Table(BaseModel):
    """The base of every table in a scenario. It is frozen, and it refuses unknown keys."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,  # Most tables are checked only as a part of the scenario.
    )

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, table: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in table if isinstance(table, dict) else ():
            if key not in known:
                raise ValueError(unknown("key", key, known))
        return table


class SparseTable(Table):
    """A table whose repr shows the keys that are marked `repr=False` only if they are set."""

    def __repr_args__(self) -> Iterator[tuple[str | None, Any]]:
        """Yields the usual keys of the repr, and then each `repr=False` key that is set.

        A sweep finds its saved runs by the repr, so a key that is not set must not change the repr.
        """
        yield from super().__repr_args__()
        for key, field in type(self).model_fields.items():
            if not field.repr and getattr(self, key):
                yield key, getattr(self, key)


@dataclass(frozen=True, eq=False)
class Choice:
    """An annotation for a text key. It holds the key's check, and the values that editors offer."""

    check: Callable[[str], str]
    json_schema: dict[str, Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return AfterValidator(self.check).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, *_: Any) -> dict[str, Any]:
        return dict(self.json_schema)


def one_of(names: Collection[str]) -> Choice:
    def check(name: str) -> str:
        if name not in names:
            raise ValueError(unknown("value", name, names))
        return name

    return Choice(check, {"enum": list(names)})


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _fraction(value: object) -> object:
    if isinstance(value, str) and value.strip().endswith("%"):
        with suppress(ValueError):
            return float(value.strip()[:-1]) / 100
    if isinstance(value, int | float) and 1 < value <= 100:
        raise ValueError(f'is a fraction, up to 1: write "{value:g}%" or {value / 100:g}')
    return _not_a_flag(value)


def _growth(value: object) -> object:
    if isinstance(value, int | float) and value > 1:
        raise ValueError(f'{value:g} could mean several things: write a percentage, such as "30%"')
    return _fraction(value)


def _signed_duration(value: object) -> float:
    if isinstance(value, str) and (text := value.strip()).startswith(("-", "+")):
        return units.duration(text[1:]) * (-1 if text[0] == "-" else 1)
    return units.duration(value)


def _name(name: str) -> str:
    if not name.strip() or not name.isprintable():
        raise ValueError(f"{name!r} is not a name: use visible characters")
    return name


def _as_text(value: object) -> object:
    """Turns a boolean into text, and leaves any other value as it is.

    Attributes are compared as text, so `gpu = true` in a scenario equals `gpu=true` in a job table.
    """
    return str(value).lower() if isinstance(value, bool) else value


def expression(text: str) -> str:
    """Checks the syntax of a `requirements` or `rank` expression, and returns it unchanged."""
    matching.parse(text)
    return text


def expanded(path: str | Path) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111  (pathlib's fails on `~draft.csv`)


def _file(value: object, as_path: ValidatorFunctionWrapHandler) -> Path:
    return value if isinstance(value, MemoryFile) else expanded(as_path(value)).absolute()


def _file_as_written(file: Path, info: SerializationInfo) -> Any:
    if not info.mode_is_json():
        return file
    return file.saved_as if isinstance(file, MemoryFile) else str(file)


def number_or_text(kind: str, *examples: str, is_signed: bool = False) -> WithJsonSchema:
    """Returns the JSON Schema of a value that is a plain number, or a text with a unit."""
    schema = {"title": kind, "type": ["number", "string"], "examples": list(examples)}
    return WithJsonSchema(schema if is_signed else {**schema, "minimum": 0})


NOT_A_FLAG = BeforeValidator(_not_a_flag)
Number = Annotated[float, NOT_A_FLAG, Field(ge=-MAX_NUMBER, le=MAX_NUMBER)]
Expression = Annotated[str, AfterValidator(expression)]
Money = Annotated[Number, Field(ge=0)]
Count = Annotated[int, NOT_A_FLAG, Field(ge=0, le=10**9)]
Several = Annotated[Count, Field(ge=1)]
Positive = Annotated[float, NOT_A_FLAG, Field(gt=0, le=1e6)]
Speed = Annotated[Positive, Field(ge=1e-6)]
Fraction = Annotated[
    float, BeforeValidator(_fraction), Field(ge=0, le=1), number_or_text("fraction", "20%")
]
Duration = Annotated[
    float,
    BeforeValidator(units.duration),
    Field(ge=0, le=MAX_SECONDS),
    number_or_text("duration", "90s", "2h"),
]
SignedDuration = Annotated[
    float,
    BeforeValidator(_signed_duration),
    Field(ge=-MAX_SECONDS, le=MAX_SECONDS),
    number_or_text("duration", "90s", "-2h", is_signed=True),
]
Drift = Annotated[
    float,
    BeforeValidator(_fraction),
    Field(ge=-0.9, le=1),
    number_or_text("fraction", "2%", "-2%", is_signed=True),
]
Growth = Annotated[
    float,
    BeforeValidator(_growth),
    Field(gt=-1, le=1000),
    PlainSerializer(lambda growth: growth if growth <= 1 else f"{100 * growth:.15g}%"),
    number_or_text("fraction", "30%", "-20%", is_signed=True),
]
DurationOrOff = Annotated[
    Duration | None,
    BeforeValidator(lambda value: None if value is False or value == "off" else value),
    number_or_text("duration", "5m", "off"),
]
Period = Annotated[Duration, Field(ge=0.001)]
Size = Annotated[
    float, BeforeValidator(units.size), Field(ge=0, le=MAX_BYTES), number_or_text("size", "1.5GB")
]
Rate = Annotated[float, BeforeValidator(units.rate), Field(ge=1), number_or_text("rate", "40Mb/s")]
Name = Annotated[str, AfterValidator(_name)]
File = Annotated[Path, WrapValidator(_file), PlainSerializer(_file_as_written)]
Labels = dict[
    str, Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
]


def features(text: str) -> str:
    """Multiplies out a request for features, so that `ib&(a|b)` becomes `ib&a|ib&b`.

    `&`, a comma or a space joins names more tightly than `|` does. Raises ValueError if the text is
    malformed.
    """
    # The tokens are popped from the end of the list, so the empty token marks the end of the text.
    tokens = ["", *reversed(re.findall(r"[^\s,&|()]+|[&|()]", text))]
    is_plain = not re.search(r"[\[\]*!]", text) and text.count("(") <= _MAX_BRACKETS
    if not is_plain or not (alternatives := _any_of(tokens, closing="")):
        raise ValueError(f"{text!r} is not a list of features: write like ib&(a|b)")
    return "|".join(dict.fromkeys("&".join(dict.fromkeys(names)) for names in alternatives))


def _any_of(tokens: list[str], closing: str) -> _Alternatives:
    """Pops the tokens up to `closing`. Returns their alternatives, or [] if they are malformed."""
    done: _Alternatives = []
    current: _Alternatives = [[]]
    needs_name = True
    while tokens:
        token = tokens.pop()
        if token in ("&", "|", ")", ""):
            if needs_name or token not in ("&", "|", closing):
                return []
            if token != "&":
                done, current = done + current, [[]]
            if token == closing:
                return done
            needs_name = True
        else:
            if not (others := _any_of(tokens, ")") if token == "(" else [[token]]):
                return []
            if len(done) + len(current) * len(others) > MAX_ALTERNATIVES:
                raise ValueError(f"its features have over {MAX_ALTERNATIVES} alternatives")
            current, needs_name = [names + more for names in current for more in others], False
    return []
