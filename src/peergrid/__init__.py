"""peergrid: a decentralized batch scheduler. These names are its whole public interface.

result = peergrid.run(peergrid.load("demo"), engine="inline")
result.summary["mean_wait"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from peergrid.policies.own.api import OwnProtocol as Protocol
    from peergrid.policies.own.api import OwnService as Service
    from peergrid.policies.own.messages import on
    from peergrid.policies.own.policy import Policy
    from peergrid.policies.own.views import Bid, Seconds
    from peergrid.policies.own.views import JobOutcome as Outcome
    from peergrid.policies.own.views import JobView as Job
    from peergrid.scenarios.errors import InputError, RunError
    from peergrid.scenarios.live.executor import GridExecutor as Executor
    from peergrid.scenarios.live.grid import LiveGrid
    from peergrid.scenarios.opening import report
    from peergrid.scenarios.read.spec.loading import load
    from peergrid.scenarios.read.spec.schema import Scenario
    from peergrid.scenarios.run.result import Result
    from peergrid.scenarios.run.running import run
    from peergrid.scenarios.run.stepping.simulation import Simulation
    from peergrid.scenarios.run.sweeps.api import sweep

__all__ = ["Bid", "InputError", "Job", "LiveGrid", "Policy", "Result", "RunError", "Scenario"]
__all__ += ["Outcome", "Protocol", "Seconds", "Service", "on"]
__all__ += ["load", "report", "run"]
__all__ += ["Executor", "Simulation", "sweep"]

# Every actor and command imports this file, so each name is loaded only when it is first used.
_MODULES = {
    **dict.fromkeys(["Protocol", "Service"], "peergrid.policies.own.api"),
    **dict.fromkeys(["Bid", "Job", "Outcome", "Seconds"], "peergrid.policies.own.views"),
    "Policy": "peergrid.policies.own.policy",
    "on": "peergrid.policies.own.messages",
    **dict.fromkeys(["InputError", "RunError"], "peergrid.scenarios.errors"),
    "Executor": "peergrid.scenarios.live.executor",
    "LiveGrid": "peergrid.scenarios.live.grid",
    "Result": "peergrid.scenarios.run.result",
    "Scenario": "peergrid.scenarios.read.spec.schema",
    "load": "peergrid.scenarios.read.spec.loading",
    "report": "peergrid.scenarios.opening",
    "run": "peergrid.scenarios.run.running",
    "Simulation": "peergrid.scenarios.run.stepping.simulation",
    "sweep": "peergrid.scenarios.run.sweeps.api",
}
# Inside the source, these words name other types.
_CLASSES = {"Executor": "GridExecutor", "Job": "JobView", "Outcome": "JobOutcome"}
_CLASSES |= {"Protocol": "OwnProtocol", "Service": "OwnService"}


def __getattr__(name: str) -> object:
    if name in ("gym", "testing"):  # the first needs an extra, so `import *` leaves these out
        return import_module(f"peergrid.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'peergrid' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), _CLASSES.get(name, name))


def __dir__() -> list[str]:
    return __all__
