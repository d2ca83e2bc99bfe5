"""peergrid is a decentralized batch scheduler and simulator.

The names in `__all__`, with the modules `peergrid.testing` and `peergrid.gym`, are its whole public
interface. This simulates the built-in demo:

    result = peergrid.run(peergrid.load("demo"), engine="inline")
    result.summary["mean_wait"]
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from peergrid.policies.protocols.own.api import Policy, Protocol, Service
    from peergrid.policies.protocols.own.checks import Sites
    from peergrid.policies.protocols.own.messages import on
    from peergrid.policies.protocols.own.views import Bid, Job, Outcome, Seconds
    from peergrid.scenarios.errors import InputError, RunError
    from peergrid.scenarios.experiments.stepping.simulation import Simulation
    from peergrid.scenarios.experiments.sweeps.api import sweep
    from peergrid.scenarios.experiments.whatif.api import WhatIf, whatif
    from peergrid.scenarios.live.executor import Executor
    from peergrid.scenarios.live.grid import LiveGrid
    from peergrid.scenarios.opening import report
    from peergrid.scenarios.result import Result
    from peergrid.scenarios.running import run
    from peergrid.scenarios.spec.loading import load
    from peergrid.scenarios.spec.schema import Scenario

__all__ = [
    "Bid",
    "Executor",
    "InputError",
    "Job",
    "LiveGrid",
    "Outcome",
    "Policy",
    "Protocol",
    "Result",
    "RunError",
    "Scenario",
    "Seconds",
    "Service",
    "Simulation",
    "Sites",
    "WhatIf",
    "load",
    "on",
    "report",
    "run",
    "sweep",
    "whatif",
]

# Every actor and command imports this file, so each name is loaded only when it is first used.
_MODULES = {
    "Bid": "peergrid.policies.protocols.own.views",
    "Executor": "peergrid.scenarios.live.executor",
    "InputError": "peergrid.scenarios.errors",
    "Job": "peergrid.policies.protocols.own.views",
    "LiveGrid": "peergrid.scenarios.live.grid",
    "Outcome": "peergrid.policies.protocols.own.views",
    "Policy": "peergrid.policies.protocols.own.api",
    "Protocol": "peergrid.policies.protocols.own.api",
    "Result": "peergrid.scenarios.result",
    "RunError": "peergrid.scenarios.errors",
    "Scenario": "peergrid.scenarios.spec.schema",
    "Seconds": "peergrid.policies.protocols.own.views",
    "Service": "peergrid.policies.protocols.own.api",
    "Simulation": "peergrid.scenarios.experiments.stepping.simulation",
    "Sites": "peergrid.policies.protocols.own.checks",
    "WhatIf": "peergrid.scenarios.experiments.whatif.api",
    "load": "peergrid.scenarios.spec.loading",
    "on": "peergrid.policies.protocols.own.messages",
    "report": "peergrid.scenarios.opening",
    "run": "peergrid.scenarios.running",
    "sweep": "peergrid.scenarios.experiments.sweeps.api",
    "whatif": "peergrid.scenarios.experiments.whatif.api",
}


def __getattr__(name: str) -> object:
    # These modules are not in `__all__`, since `import *` would then need Gymnasium.
    if name in ("gym", "testing"):
        return import_module(f"peergrid.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'peergrid' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
