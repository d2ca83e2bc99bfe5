"""TOML as plain tables, within bounds that keep Python from overflowing on them."""

import os
import re
import tomllib
from typing import Any

from peergrid.scenarios.errors import InputError

MAX_DEPTH = 20
MAX_DIGITS = 100
_NO_TEXT = re.compile(r"[\0\ud800-\udfff]")  # a surrogate stands for a stray byte
_TOO_DEEP = f"lists and tables are nested over {MAX_DEPTH} deep, which no key needs"
_TOO_LONG = f"a number has over {MAX_DIGITS} digits, which no key takes"


def parse_toml(text: str, where: str) -> dict[str, Any]:
    """Raises TOMLDecodeError if it is not TOML."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        raise
    except RecursionError:
        raise InputError(f"{where}: {_TOO_DEEP}") from None
    except ValueError:  # Python has a limit of its own on digits
        raise InputError(f"{where}: {_TOO_LONG}") from None


def check_bounds(value: object, where: str, keys: tuple[object, ...] = ()) -> None:
    if len(keys) > MAX_DEPTH:
        raise InputError(f"{where}: {keys[0]}: {_TOO_DEEP}")
    if isinstance(value, int) and abs(value) >= 10**MAX_DIGITS:
        raise InputError(f"{where}: {'.'.join(map(str, keys))}: {_TOO_LONG}")
    if isinstance(value, str | os.PathLike) and (odd := _NO_TEXT.search(str(value))):
        raise InputError(f"{where}: {'.'.join(map(str, keys))}: {odd[0]!r} is not UTF-8 text")
    if isinstance(value, dict | list | tuple):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value, 1):
            check_bounds(key, where, keys)
            check_bounds(inner, where, (*keys, key))
