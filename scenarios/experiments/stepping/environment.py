"""The choice of a site for each job, as a Gymnasium environment.

The agent sees only what the job's home sees, which is the job and the bids. Rewards count only
waits that are already over, so they reveal nothing of the future. docs/extend/stepping.md defines
every feature.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.workloads.formats import read_log
from peergrid.scenarios.readers.workloads.log import Reader
from peergrid.scenarios.setup.setup import Setup, set_up
from peergrid.scenarios.spec.loading import Loadable, as_scenario, revise
from peergrid.scenarios.spec.schema import Scenario
from .simulation import Simulation

ID = "peergrid/SiteChoice-v0"
JOB_FEATURES = ("cpus", "gpus", "estimate", "age", "input")
BID_FEATURES = ("is_home", "wait", "response", "transfer", "utilization", "cpus", "speed", "price")
# Each feature is log(1 + value), and is cut off at this bound.
LARGEST = 50.0
SECONDS_PER_REWARD = 3600
SETUPS_KEPT = 8

# An observation is a dict of arrays, which Gymnasium's types cannot express.
Observation = Any
Info = dict[str, Any]


class SiteChoiceEnv(gymnasium.Env[Observation, Any]):
    """A Gymnasium environment in which one agent chooses the site for each job that gets bids.

    `scenario` is a `Scenario`, a scenario file, or the name of a built-in scenario. It needs two
    sites or more, and a `grid.policy` such as `sender`, under which homes choose among bids.

    An episode is one run, and a step is one decision. An action is an index into `sites`, which
    holds the sites' names. An observation is a dict of three arrays:

    - "job" holds the `JOB_FEATURES` of the job that needs a site.
    - "bids" has a row of `BID_FEATURES` for each site, which is all zero if the site did not bid.
    - "action_mask" holds 1 for each site that has bid.

    Each feature is log(1 + value), with times in seconds and sizes in bytes. A step's reward is
    minus the hours waited by the jobs that started during that step.
    """

    simulation: Simulation
    """This is the current episode's run, which `reset` makes. Its `finish()` gives the result."""

    def __init__(self, scenario: Loadable = "demo", render_mode: None = None) -> None:
        self.spec = replace(gymnasium.spec(ID), kwargs={"scenario": scenario})
        base = as_scenario(scenario)
        self._setup_for = lru_cache(SETUPS_KEPT)(partial(_seeded, base, cache(read_log)))
        grid = self._setup_for(base.seed).plan.grid
        if len(grid.sites) < 2 or not grid.protocol.shares_jobs or grid.protocol.uses_selector:
            raise InputError(
                f"{base.source}: no home chooses among bids here: that takes two sites or more, "
                "and a grid.policy such as sender"
            )
        self.sites = tuple(site.name for site in grid.sites)
        self._indexes = {name: index for index, name in enumerate(self.sites)}
        self.action_space = spaces.Discrete(len(self.sites))
        self.observation_space = spaces.Dict(
            job=spaces.Box(0, LARGEST, (len(JOB_FEATURES),)),
            bids=spaces.Box(0, LARGEST, (len(self.sites), len(BID_FEATURES))),
            action_mask=spaces.MultiBinary(len(self.sites)),
        )
        self._rewarded_wait = 0.0

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Start a new run, and return the observation and the info of its first decision.

        The run uses `seed` as the scenario's seed. Without `seed`, the run's seed comes from a
        generator that the last given seed has set. `options` is ignored.
        """
        super().reset(seed=seed)
        drawn = int(self.np_random.integers(2**63)) if seed is None else seed
        self.simulation, self._rewarded_wait = Simulation(self._setup_for(drawn)), 0.0
        self.simulation.next_decision()
        return self._observe()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Send the job to the site with the index `action`, and run to the next decision.

        None leaves the choice to the protocol. If the chosen site did not bid, the job goes to the
        first bidder. The result is Gymnasium's observation, reward, terminated, truncated and info.
        An episode is never truncated, and `info` holds the "time" and the "action_mask".
        """
        if not (action is None or self.action_space.contains(action)):
            raise InputError(f"action {action!r}: should be from 0 to {len(self.sites) - 1}")
        simulation = self.simulation
        if action is not None and (decision := simulation.decision):
            site = self.sites[int(action)]
            simulation.choose(next((b for b in decision.bids if b.site == site), decision.bids[0]))
        simulation.next_decision()
        waited, self._rewarded_wait = (
            simulation.total_wait - self._rewarded_wait,
            simulation.total_wait,
        )
        observation, info = self._observe()
        return observation, -waited / SECONDS_PER_REWARD, simulation.is_over, False, info

    def action_masks(self) -> NDArray[np.bool_]:
        """Return an array that is true for each site that has bid.

        Once the run is over it is true for every site, so that a sampler always has a choice.
        """
        decision = self.simulation.decision
        if decision is None:
            return np.full(len(self.sites), True)
        mask = np.full(len(self.sites), False)
        mask[[self._indexes[bid.site] for bid in decision.bids]] = True
        return mask

    def _observe(self) -> tuple[Observation, Info]:
        of_job = np.zeros(len(JOB_FEATURES))
        of_bids = np.zeros((len(self.sites), len(BID_FEATURES)))
        if decision := self.simulation.decision:
            job = decision.job
            of_job[:] = job.cpus, job.gpus, job.estimate, decision.time - job.submit, job.input
            for bid in decision.bids:
                stated = (getattr(bid, name) for name in BID_FEATURES[1:])
                of_bids[self._indexes[bid.site]] = bid.site == job.home, *stated
        mask = self.action_masks().astype(np.int8)
        observation = {"job": _scaled(of_job), "bids": _scaled(of_bids), "action_mask": mask}
        return observation, {"action_mask": mask.copy(), "time": self.simulation.now}


def _seeded(scenario: Scenario, read: Reader, seed: int) -> Setup:
    return set_up(revise(scenario, {"seed": seed}), read)


def _scaled(values: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.minimum(np.log1p(np.maximum(values, 0)), LARGEST), np.float32)
