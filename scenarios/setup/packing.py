"""Pickles a user's code by value, so that each unpickling makes a copy that shares nothing."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import is_dataclass
from functools import cache, cached_property, lru_cache
from io import BytesIO
from types import ModuleType
from typing import Any, get_type_hints

import cloudpickle
from cloudpickle.cloudpickle import _make_skeleton_class, _make_skeleton_enum

from .fingerprint import is_library

_CACHED: Any = type(lru_cache(len))


class _Copier(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler whose classes are made anew each time, so that no two peers share class state."""

    def reducer_override(self, thing: Any) -> Any:
        # A function with a cache would be pickled by its name, which no actor can look up.
        if type(thing) is _CACHED and not is_library(thing.__module__):
            is_unbounded = thing.cache_parameters()["maxsize"] is None
            return cache if is_unbounded else lru_cache, (thing.__wrapped__,)
        if type(thing) is cached_property:  # Before Python 3.12, it holds a lock.
            return cached_property, (thing.func,), {"attrname": thing.attrname}
        reduced = super().reducer_override(thing)
        if not isinstance(reduced, tuple):
            return reduced
        make, arguments, *rest = reduced
        if make not in (_make_skeleton_class, _make_skeleton_enum):
            return reduced
        attributes = rest[0][0]  # The first part of a class's pickled state is its attributes.
        # msgspec leaves this cache on a class that it has decoded. The cache cannot be pickled.
        attributes.pop("__msgspec_cache__", None)
        # Enums are constants, and stay shared, so that a check can compare any site's with its own.
        if make is _make_skeleton_enum:
            return reduced
        if is_dataclass(thing) and (own := attributes.get("__annotations__")):
            # Types that are written as text can be looked up only while the module is loaded.
            with suppress(NameError):
                hints = get_type_hints(thing, include_extras=True)
                attributes["__annotations__"] = {name: hints[name] for name in own}
        # cloudpickle uses a class's tracking id to reuse the class from an earlier unpickling. The
        # id is set to None here, so that each unpickling makes a new class.
        return make, (*arguments[:-2], None, arguments[-1]), *rest


def packed(value: object, modules: Sequence[ModuleType]) -> bytes:
    """Pickle the value, with whatever it uses from `modules`.

    Any other module that the value uses must be installed wherever the value is unpickled.
    """
    with ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for module in (module for module in modules if module.__name__ not in registered):
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        _Copier(file := BytesIO()).dump(value)
    return file.getvalue()
