"""peergrid: a decentralized batch scheduler. These names are its whole public interface.

result = peergrid.run(peergrid.load("demo"), engine="inline")
result.summary["mean_wait"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from peergrid.policies.protocols.own.api import Policy, Protocol, Service
    from peergrid.policies.protocols.own.messages import on
    from peergrid.policies.protocols.own.views import Bid, Job, Outcome, Seconds
    from peergrid.scenarios.errors import InputError, RunError
    from peergrid.scenarios.experiments.stepping.simulation import Simulation
    from peergrid.scenarios.experiments.sweeps.api import sweep
    from peergrid.scenarios.live.executor import GridExecutor as Executor
    from peergrid.scenarios.live.grid import LiveGrid
    from peergrid.scenarios.opening import report
    from peergrid.scenarios.result import Result
    from peergrid.scenarios.running import run
    from peergrid.scenarios.spec.loading import load
    from peergrid.scenarios.spec.schema import Scenario

__all__ = ["Bid", "InputError", "Job", "LiveGrid", "Policy", "Result", "RunError", "Scenario"]
__all__ += ["Outcome", "Protocol", "Seconds", "Service", "on"]
__all__ += ["load", "report", "run"]
__all__ += ["Executor", "Simulation", "sweep"]

# Every actor and command imports this file, so each name is loaded only when it is first used.
_MODULES = {
    **dict.fromkeys(["Protocol", "Service"], "peergrid.policies.protocols.own.api"),
    **dict.fromkeys(["Bid", "Job", "Outcome", "Seconds"], "peergrid.policies.protocols.own.views"),
    "Policy": "peergrid.policies.protocols.own.api",
    "on": "peergrid.policies.protocols.own.messages",
    **dict.fromkeys(["InputError", "RunError"], "peergrid.scenarios.errors"),
    "Executor": "peergrid.scenarios.live.executor",
    "LiveGrid": "peergrid.scenarios.live.grid",
    "Result": "peergrid.scenarios.result",
    "Scenario": "peergrid.scenarios.spec.schema",
    "load": "peergrid.scenarios.spec.loading",
    "report": "peergrid.scenarios.opening",
    "run": "peergrid.scenarios.running",
    "Simulation": "peergrid.scenarios.experiments.stepping.simulation",
    "sweep": "peergrid.scenarios.experiments.sweeps.api",
}
# Inside the source, these words name other types.
_CLASSES = {"Executor": "GridExecutor"}


def __getattr__(name: str) -> object:
    if name in ("gym", "testing"):  # the first needs an extra, so `import *` leaves these out
        return import_module(f"peergrid.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'peergrid' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), _CLASSES.get(name, name))


def __dir__() -> list[str]:
    return __all__
