"""Small values in the key-value store of Ray's head, which all nodes see alike.

The values last only as long as the head does.
"""

import json
import pickle
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from threading import Thread
from typing import Any, TypeVar

from ray.exceptions import RayError
from ray.experimental import internal_kv as kv

_Returned = TypeVar("_Returned")
ASK_SECONDS = 10


class HeadStore:
    """A group of values in the head's store, whose keys all have the same prefix."""

    def __init__(self, name: str) -> None:
        self._prefix = f"peergrid/{name}/"

    def get(self, key: str) -> Any:
        packed = kv._internal_kv_get(self._prefix + key)
        return packed and pickle.loads(packed)

    def put(self, key: str, value: object) -> None:
        kv._internal_kv_put(self._prefix + key, pickle.dumps(value))

    def add(self, key: str, value: object) -> bool:
        """Stores a value if its key is new. Of several callers with one key, only one gets True."""
        return not kv._internal_kv_put(self._prefix + key, pickle.dumps(value), overwrite=False)

    def count(self) -> int:
        return len(kv._internal_kv_list(self._prefix))

    def clear(self) -> None:
        kv._internal_kv_del(self._prefix, del_by_prefix=True)


def head_versions() -> tuple[str, str] | None:
    """The head's Ray and Python, if it has been reached, even by a `ray.init` that then failed."""
    if kv._internal_kv_initialized():  # type: ignore[no-untyped-call]
        read = partial(kv._internal_kv_get, b"CLUSTER_METADATA", namespace=b"cluster")
        with suppress(RayError, OSError, KeyError):
            about = json.loads(within(ASK_SECONDS, read) or "{}")
            return about["ray_version"], about["python_version"]
    return None


def within(seconds: float, call: Callable[..., _Returned], *arguments: object) -> _Returned:
    """Calls a function, and raises TimeoutError if it has not returned in time.

    A call to a head that is out of reach would otherwise hang for a minute.
    """
    answer = Future[_Returned]()

    def run() -> None:
        try:
            answer.set_result(call(*arguments))
        except Exception as error:
            answer.set_exception(error)

    Thread(target=run, daemon=True).start()
    return answer.result(seconds)
