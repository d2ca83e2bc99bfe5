"""peergrid: a decentralized batch scheduler. These names are its whole public interface.

result = peergrid.run(peergrid.load("demo"), engine="inline")
result.summary["mean_wait"]
"""

import sys
from pathlib import Path

# Our packages have everyday names. A `policies.py` beside the user's script must not hide ours.
_HERE = str(Path(__file__).parent)
sys.path.insert(0, _HERE)
try:
    from policies.own.api import Bid, Job, Policy
    from scenarios.errors import InputError, RunError
    from scenarios.live.grid import LiveGrid
    from scenarios.reporting import report
    from scenarios.results.result import Result
    from scenarios.running import run
    from scenarios.spec.loading import load
    from scenarios.spec.schema import Scenario
except ModuleNotFoundError as error:
    _package = (error.name or "").partition(".")[0]
    if _package not in ("scenarios", "peers", "policies", "topology"):
        raise
    raise ImportError(
        f"peergrid has a package named {_package}, but {sys.modules.get(_package)} was imported "
        "under that name first: rename that one"
    ) from None
finally:
    sys.path.remove(_HERE)

__all__ = [
    "Bid",
    "InputError",
    "Job",
    "LiveGrid",
    "Policy",
    "Result",
    "RunError",
    "Scenario",
    "load",
    "report",
    "run",
]

if __name__ == "__main__":
    from scenarios.cli.main import main

    main()
