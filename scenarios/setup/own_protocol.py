"""Checks what a user's protocol declares, before it runs."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from peergrid.policies.protocols.own.api import OwnProtocol, OwnService
from peergrid.policies.protocols.own.policy import Policy, as_protocol
from peergrid.scenarios.errors import InputError

_HOOKS = [n for n, method in vars(OwnProtocol).items() if callable(method) and n[0].islower()]


def checked_protocol(target: Any) -> type[OwnProtocol]:
    if _is_a(target, Policy):
        return as_protocol(target)
    if not _is_a(target, OwnProtocol):
        raise InputError("should be a subclass of peergrid.Policy or peergrid.Protocol")
    services, patience = target.services, target.patience
    if not _is_by_name(services, lambda kind: _is_a(kind, OwnService)):
        raise InputError('its services should be like {"name": a subclass of peergrid.Service}')
    if not (isinstance(patience, int | float) and patience > 0):
        raise InputError("its patience should be a number of seconds, above 0")
    return target  # type: ignore[no-any-return]


def declared_metrics(protocol: type[OwnProtocol]) -> dict[str, str]:
    tables = [protocol.metrics, *(service.metrics for service in protocol.services.values())]
    if not all(_is_by_name(table, lambda unit: isinstance(unit, str)) for table in tables):
        raise InputError('its metrics should be like {"name": "unit"}')
    return {name: unit for table in tables for name, unit in table.items()}


def misnamed_hooks(protocol: type[OwnProtocol]) -> list[str]:
    """Notices of methods that seem to be meant for peergrid, which will never call them."""
    left_out = [hook for hook in _HOOKS if getattr(protocol, hook) is getattr(OwnProtocol, hook)]
    return [
        f"{protocol.__name__}.{name} is not called by peergrid: did you mean {meant}?"
        for name, method in vars(protocol).items()
        if callable(method) and name not in _HOOKS and not hasattr(method, "handles")
        for meant in get_close_matches(_bare(name), left_out, n=1, cutoff=0.9)
    ]


def _bare(name: str) -> str:
    return name.lower().removeprefix("on_").removeprefix("job_").removesuffix("_job")


def _is_a(target: object, base: type) -> bool:
    return isinstance(target, type) and issubclass(target, base)


def _is_by_name(table: object, is_right: Callable[[object], bool]) -> bool:
    return isinstance(table, Mapping) and all(
        isinstance(name, str) and name and name.isprintable() and is_right(value)
        for name, value in table.items()
    )
