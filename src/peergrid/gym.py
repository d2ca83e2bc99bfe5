"""A Gymnasium environment in which an agent chooses each job's site.

Importing this module registers the environment:

    env = gymnasium.make("peergrid/SiteChoice-v0", scenario="demo")
"""

try:
    import gymnasium
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "peergrid.gym needs Gymnasium: pip install 'peergrid[rl]'", name="gymnasium"
    ) from None

from peergrid.scenarios.experiments.stepping.environment import (
    BID_FEATURES,
    ID,
    JOB_FEATURES,
    SiteChoiceEnv,
)

__all__ = ["BID_FEATURES", "ID", "JOB_FEATURES", "SiteChoiceEnv"]

gymnasium.register(ID, "peergrid.gym:SiteChoiceEnv")
